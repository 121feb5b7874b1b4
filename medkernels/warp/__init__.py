"""Carries points and images through any ITK transforms, on the CPU."""

from medkernels.warp.chain import Chain
from medkernels.warp.images import INTERPOLATIONS, check_outside, is_label_map, warp, without_overshoot

__all__ = ["INTERPOLATIONS", "Chain", "check_outside", "is_label_map", "warp", "without_overshoot"]
