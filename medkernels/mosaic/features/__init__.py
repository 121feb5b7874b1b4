"""SIFT features and the transforms between them, for the mosaic's tracker. `interface` describes the calls."""

from typing import Any

from medkernels.mosaic.features.interface import (
    Estimate,
    Extractor,
    FeatureSet,
    Keypoints,
    Matcher,
    MatchSettings,
    SiftSettings,
)

__all__ = [
    "Estimate",
    "Extractor",
    "FeatureSet",
    "Keypoints",
    "MatchSettings",
    "Matcher",
    "SiftSettings",
    "make_extractor",
    "make_matcher",
]


def make_extractor(shape: tuple[int, int], settings: SiftSettings, stream: Any = None) -> Extractor:
    """SIFT for images of (rows, columns), on a CUDA stream or, without one, on the CPU."""
    if stream is None:
        from medkernels.mosaic.features.cpu import CpuExtractor

        return CpuExtractor(shape, settings)
    from medkernels.mosaic.features.cuda import CudaExtractor

    return CudaExtractor(stream, shape, settings)


def make_matcher(capacity: int, settings: MatchSettings, stream: Any = None) -> Matcher:
    """A matcher for sets of up to `capacity` features, on a CUDA stream or, without one, on the CPU."""
    if stream is None:
        from medkernels.mosaic.features.cpu import CpuMatcher

        return CpuMatcher(settings)
    from medkernels.mosaic.features.cuda_matcher import CudaMatcher

    return CudaMatcher(stream, capacity, settings)
