"""What the panel calls the mosaic's parameters and a frame's statuses."""

from slicer.i18n import tr as _

from medkernels.ui.options import Row


def optionRows() -> dict[str, Row]:
    """A parameter or a choice that is not here is shown under its own name."""
    models = {"similarity": _("Similarity"), "affine": _("Affine"), "homography": _("Homography")}
    return {
        "preset": Row(_("Preset:"), {"default": _("Default"), "paper": _("As in the paper")}),
        "tracking": Row(_("Tracking:"), {"keyframes": _("Against keyframes"), "chain": _("From frame to frame")}),
        "model": Row(_("Motion:"), models),
        "conditioning": Row(_("Condition frames:")),
        "sift_contrast": Row(_("SIFT contrast:")),
        "min_correlation": Row(_("Least correlation:")),
        "keyframe_spacing": Row(_("Keyframe spacing:")),
        "loop_closure": Row(_("Close loops:")),
        "correct_lighting": Row(_("Correct lighting:")),
        "max_keyframes": Row(_("Most keyframes:")),
        "max_canvas": Row(_("Largest map:")),
    }


def statusLabel(status: str) -> str:
    labels = {
        "tracked": _("Tracked"),
        "relocalised": _("Found again"),
        "uncertain": _("Uncertain"),
        "lost": _("Lost"),
        "blank": _("Blank"),
    }
    return labels.get(status, str(status).capitalize())
