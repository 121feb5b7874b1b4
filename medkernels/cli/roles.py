"""The files of a registration, by the names that they have as flags and as columns of a batch."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from medkernels.io.volumes import files_of, source_files

INPUTS = {
    "fixed": "the image that stays: a file or a DICOM folder; it may be a colour picture",
    "moving": "the image to bring onto it",
    "fixed_mask": "where the fixed image counts",
    "moving_mask": "where the moving image counts",
    "initial": "a transform to start from, as `apply` takes it; repeat it for a chain",
    "labels": "a label map of the moving image, to carry across; repeat it, with --warped-labels, for more",
}
STEERING = {
    "points": "landmark pairs that set the start and pull during the fit, in .csv (LPS), .mrk.json or .fcsv",
    "guide_labels": "label maps whose equal labels should coincide, along with the images",
    "channel": "another contrast of the same pair; repeat it for more",
    "rigid": "a label map of the moving image, whose labelled parts stay rigid, such as bones",
}
CHECKS = {
    "check_points": "landmarks whose error is reported, in .csv, .mrk.json or .fcsv; they do not steer",
    "check_labels": "label maps whose Dice and surface distance are reported; they do not steer",
}
OUTPUTS = {
    "transform": "the transform from fixed to moving points (.h5 or .tfm)",
    "transform_3d": "that transform in 3D even if the images are 2D, as Slicer 5.10 needs it",
    "warped": "the moving image on the fixed grid",
    "warped_labels": "the labels on the fixed grid, one for each --labels",
    "inverse": "the transform from moving to fixed points (.h5 or .tfm), or its displacement field (.nii.gz)",
    "displacement": "moving point minus fixed point, in LPS millimetres",
    "jacobian": "the Jacobian determinant",
    "uncertainty": "the likely error at each fixed voxel, in millimetres",
    "report": "the report, as JSON",
    "picture": "three planes before and after, and the uncertainty (.png); with --batch, a page (.html or .png)",
}
# A flag that takes two files has two names, and one that is repeated has numbered ones: channel_2_fixed.
PAIRED = ("points", "guide_labels", "channel", *CHECKS)
REPEATED = ("initial", "labels", "warped_labels", "channel")

Files = Mapping[str, str]
"""Paths by those names."""

_NUMBERED = re.compile(rf"({'|'.join(REPEATED)})_([1-9]\d*)(_fixed|_moving|)")


def sides(name: str) -> tuple[str, str]:
    return f"{name}_fixed", f"{name}_moving"


SOURCES = tuple(part for name in (*INPUTS, *STEERING, *CHECKS) for part in (sides(name) if name in PAIRED else [name]))


def role(name: str) -> str:
    """A name without its number."""
    return found[1] + found[3] if (found := _NUMBERED.fullmatch(name)) else name


def having(names: Iterable[str], roles: Collection[str]) -> list[str]:
    """Those of `names` that have one of these roles: in their order, and then by number."""

    def order(name: str) -> tuple[int, int]:
        return list(roles).index(role(name)), int(found[2]) if (found := _NUMBERED.fullmatch(name)) else 0

    return sorted((name for name in names if role(name) in roles), key=order)


def partner(name: str) -> str | None:
    """The name that this one cannot do without."""
    stem, _, side = name.rpartition("_")
    if side in ("fixed", "moving") and stem:
        return f"{stem}_{'moving' if side == 'fixed' else 'fixed'}"
    return {"labels": f"warped_{name}", "warped_labels": name.removeprefix("warped_")}.get(role(name))


def input_files(files: Files) -> list[Path]:
    return [file for name in having(files, SOURCES) for file in source_files(files[name])]


def output_files(files: Files) -> list[Path]:
    return [file for name in having(files, OUTPUTS) for file in files_of(Path(files[name]))]
