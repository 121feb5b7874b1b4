"""Registers one pair of files, for the command and for each row of a batch."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from medkernels.cli.flags import chosen_device
from medkernels.cli.roles import OUTPUTS, Files, having, input_files, partner, role, sides
from medkernels.cli.threads import together
from medkernels.errors import InputError
from medkernels.io import Outputs, read_volume, transforms, write_picture, write_transform, write_volume
from medkernels.io.outputs import whole_file
from medkernels.io.paths import extension, require_extension
from medkernels.io.pictures import PICTURES
from medkernels.io.points import read_points
from medkernels.io.volumes import check_format, read_grey_or_colour
from medkernels.progress import Progress, silent
from medkernels.registration import RegistrationParameters, Report, register
from medkernels.volume import Volume
from medkernels.warp import check_outside
from medkernels.workflows.checks import Checks, check_registration, paired_labels, paired_points
from medkernels.workflows.picture import draw_registration

_AT_ANY_TIME = contextlib.nullcontext()


def register_files(
    files: Files,
    parameters: RegistrationParameters,
    device_choice: str,
    progress: Progress = silent,
    *,
    outside: float | None = None,
    turn: contextlib.AbstractContextManager[Any] = _AT_ANY_TIME,
) -> tuple[Report, Checks]:
    """`turn` is held while the device works, and not while files are read or written."""
    for name in files:
        if (other := partner(name)) and other not in files:
            raise InputError(f"{name} and {other} go together")
    with Outputs(input_files(files)) as outputs:
        drafts = {name: outputs.draft(files[name]) for name in having(files, OUTPUTS)}
        for name in drafts.keys() & {"transform", "transform_3d", "inverse"}:
            require_extension(Path(files[name]), transforms.WRITABLE + transforms.FIELDS * (name == "inverse"))
        if "picture" in files:
            require_extension(Path(files["picture"]), PICTURES)
        device, fixed, moving = together(
            lambda: chosen_device(device_choice),
            lambda: read_grey_or_colour(files["fixed"]),
            lambda: read_grey_or_colour(files["moving"]),
        )
        # All is read and checked before the work, so that a slip costs no run.
        labels = {f"warped_{name}": read_volume(files[name], like=moving) for name in having(files, ["labels"])}
        _check_formats(drafts, fixed, {"warped": moving, **labels})
        if outside is not None:
            check_outside(outside, moving.array.dtype)
        given, truths = _read_steering(files, fixed, moving), _read_truths(files, fixed, moving)
        with turn:
            result = register(
                fixed, moving, parameters=parameters, device=device, progress=progress, outside=outside, **given
            )
            checks = check_registration(result, **truths)
            uncertainty = None
            if drafts.keys() & {"uncertainty", "picture"}:
                uncertainty = result.uncertainty(lambda *_: progress(1.0, "Estimating the error"))
        report = dataclasses.replace(result.report, warnings=result.warnings + checks.warnings)
        ready: dict[str, Callable[[], Any]] = {
            "transform": result.transform.to_sitk,
            "transform_3d": lambda: result.transform.to_3d().to_sitk(),
            "warped": lambda: result.warped,
            "uncertainty": lambda: uncertainty,
            "report": lambda: {"format": 1, "parameters": vars(parameters), **checks.as_dict(), **report.as_dict()},
            "picture": lambda: draw_registration(result, uncertainty),
        }
        is_field = extension(Path(files.get("inverse", ""))) in transforms.FIELDS
        computed: dict[str, Callable[[], Any]] = {
            **{name: functools.partial(result.warp_labels, volume) for name, volume in labels.items()},
            "inverse": result.inverse_displacement_field if is_field else result.inverse_to_sitk,
            "displacement": result.displacement_field,
            "jacobian": result.jacobian_determinant,
        }
        for name, draft in drafts.items():
            with turn if name in computed else _AT_ANY_TIME:
                progress(1.0, f"Writing the {role(name).replace('_', ' ')}")
                output = (ready | computed)[name]()
            _write(draft, output)
            del output  # the next may be as large
    return report, checks


def _check_formats(drafts: dict[str, Path], fixed: Volume, warped: dict[str, Volume]) -> None:
    for name, draft in drafts.items():
        if image := warped.get(name):
            check_format(draft, fixed, image.array.dtype, image.is_vector, is_colour=True)
        elif name in ("displacement", "jacobian", "uncertainty"):
            check_format(draft, fixed, np.float32, is_vector=name == "displacement")


def _read_steering(files: Files, fixed: Volume, moving: Volume) -> dict[str, Any]:
    """The arguments of `register` that are given as files."""
    grids = {"fixed_mask": fixed, "moving_mask": moving, "rigid": moving}
    given: dict[str, Any] = {name: read_volume(files[name], like=grids[name]) for name in grids if name in files}
    if chain := [files[name] for name in having(files, ["initial"])]:
        given["initial"] = transforms.read_between(chain, (files["fixed"], fixed), (files["moving"], moving))
    if "points_fixed" in files:
        given["points"] = _read_points(files, "points", fixed, "the points to steer by")
    if "guide_labels_fixed" in files:
        given["guide_labels"] = _read_both(files, "guide_labels", fixed, moving)
    for name in having(files, ["channel_fixed"]):
        given.setdefault("channels", []).append(_read_both(files, name.removesuffix("_fixed"), fixed, moving))
    return given


def _read_truths(files: Files, fixed: Volume, moving: Volume) -> dict[str, Any]:
    truths: dict[str, Any] = {}
    if "check_points_fixed" in files:
        truths["points"] = _read_points(files, "check_points", fixed, "the points to check")
    if "check_labels_fixed" in files:
        truths["labels"] = paired_labels(_read_both(files, "check_labels", fixed, moving), fixed, moving)
    return truths


def _read_points(files: Files, name: str, fixed: Volume, what: str) -> tuple[np.ndarray, np.ndarray]:
    return paired_points([read_points(files[side]).lps for side in sides(name)], fixed, what)


def _read_both(files: Files, name: str, fixed: Volume, moving: Volume) -> tuple[Volume, Volume]:
    first, second = sides(name)
    return read_volume(files[first], like=fixed), read_volume(files[second], like=moving)


def _write(path: Path, output: Any) -> None:
    if isinstance(output, Volume):
        write_volume(path, output)
    elif isinstance(output, np.ndarray):
        write_picture(path, output)
    elif isinstance(output, dict):
        with whole_file(path) as draft:
            draft.write_text(json.dumps(output, indent=1) + "\n", encoding="utf-8")
    else:
        write_transform(path, output)
