"""What the panel calls the registration's parameters, and how it words a report."""

from typing import Any

from slicer.i18n import tr as _

from medkernels.registration import Report
from medkernels.ui.options import Row


def optionRows() -> dict[str, Row]:
    """A parameter or a choice that is not here is shown under its own name."""
    presets = {
        "default": _("Default"),
        "fast": _("Fast"),
        "smooth": _("Smooth"),
        "same-modality": _("Same modality"),
        "rigid": _("Rigid only"),
        "affine": _("Affine only"),
        "paper": _("As in the paper"),
    }
    metrics = {"mi": _("Mutual information"), "nmi": _("Normalized mutual information"), "lcc": _("Local correlation")}
    starts = {"search": _("Search"), "centers": _("Align the centres"), "headers": _("As the volumes lie")}
    return {
        "preset": Row(_("Preset:"), presets),
        "model": Row(_("Last stage:"), {"rigid": _("Rigid"), "affine": _("Affine"), "bspline": _("B-spline")}),
        "metric": Row(_("Similarity:"), metrics),
        "start": Row(_("Start:"), starts),
        "prealign": Row(_("Rigid and affine first:")),
        "local_search": Row(_("Search for large motion:")),
        "grid_spacing": Row(_("Grid spacing:"), start=16),
        "grid_voxels": Row(_("Grid spacing in voxels:"), start=16),
        "smoothness": Row(_("Smoothness:")),
        "prevent_folding": Row(_("Prevent folding:")),
        "levels": Row(_("Resolutions:"), start=4),
        "skip_levels": Row(_("Finest to skip:")),
        "iterations": Row(_("Iterations:")),
        "tolerance": Row(_("Tolerance:")),
        "optimizer": Row(_("Optimizer:"), {"lbfgs": _("L-BFGS"), "feedback": _("Feedback gradient descent")}),
        "bins": Row(_("Histogram bins:")),
        "local_contrast": Row(_("Local contrast:")),
        "denoise": Row(_("Denoise:")),
        "window_radius": Row(_("Correlation radius:")),
        "interpolation": Row(
            _("Interpolation:"), {"linear": _("Linear"), "cubic": _("Cubic"), "nearest": _("Nearest")}
        ),
    }


def describe(report: Report, seconds: float, device: Any) -> str:
    """The report in a few short lines."""
    lines = [
        _("Done in {seconds:.1f} s on {device}.").format(seconds=seconds, device=device.name),
        _("Similarity: {before:.3f} to {after:.3f}").format(before=report.metric_before, after=report.metric_after),
        _("Largest displacement: {mm:.1f} mm").format(mm=report.largest_displacement_mm),
        _("Largest non-rigid part: {mm:.1f} mm").format(mm=report.largest_deformation_mm),
        _("Smallest Jacobian: {jacobian:.2f}").format(jacobian=report.smallest_jacobian),
        _("Overlap: {overlap:.0%}").format(overlap=report.overlap),
    ]
    return "\n".join(lines)
