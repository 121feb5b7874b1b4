"""What the panel calls the registration's parameters, and how it words a report."""

from slicer.i18n import tr as _

from medkernels.mrml.records import Record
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
    metrics = {
        "auto": _("Automatic"),
        "mind": _("Self-similarity (MIND)"),
        "mi": _("Mutual information"),
        "nmi": _("Normalized mutual information"),
        "lcc": _("Local correlation"),
    }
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
        "point_tolerance": Row(_("Landmark tolerance:"), start=2),
        "interpolation": Row(
            _("Interpolation:"), {"linear": _("Linear"), "cubic": _("Cubic"), "nearest": _("Nearest")}
        ),
    }


def describe(record: Record) -> str:
    """The report in a few short lines."""
    report = record.report
    values = {**report, "seconds": record.seconds, "device": record.device}
    if frames := report.get("frames"):
        values |= {
            "count": len(frames),
            "smallest_jacobian": min(each["smallest_jacobian"] for each in frames.values()),
        }
        lines = [
            _("Registered {count} frames in {seconds:.1f} s on {device}."),
            _("Smallest Jacobian: {smallest_jacobian:.2f}"),
        ]
    elif "stabilized" in report:
        lines = [
            _("Stabilized {stabilized} frames in {seconds:.1f} s on {device}."),
            _("Largest mean motion: {largest_displacement_mm:.1f} mm"),
        ]
    elif "images" in report:
        lines = [_("Averaged {images} volumes in {seconds:.1f} s on {device}.")]
    else:
        corrected = _("Corrected in {seconds:.2f} s on {device}.")
        lines = [
            corrected if "corrections" in report.get("choices", ()) else _("Done in {seconds:.1f} s on {device}."),
            _("Similarity: {metric_before:.3f} to {metric_after:.3f}"),
            _("Largest displacement: {largest_displacement_mm:.1f} mm"),
            _("Largest non-rigid part: {largest_deformation_mm:.1f} mm"),
            _("Smallest Jacobian: {smallest_jacobian:.2f}"),
            _("Overlap: {overlap:.0%}"),
        ]
        if pose := report.get("rigid"):
            values |= {key: ", ".join(f"{value:z.1f}" for value in numbers) for key, numbers in pose.items()}
            lines[3:5] = _("Rotation about L, P, S: {angles_degrees} degrees"), _("Shift along L, P, S: {shifts_mm} mm")
        if "landmarks" in report:
            lines.append(_("Landmark error: {landmarks[before][mean_mm]:.2f} to {landmarks[after][mean_mm]:.2f} mm"))
        if "labels" in report:
            lines.append(_("Mean Dice: {labels[before][mean_dice]:.3f} to {labels[after][mean_dice]:.3f}"))
    return "\n".join(lines).format(**values)
