"""Measures and draws a result from its nodes, so that one in a scene that has just been opened can be checked too."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from medkernels.errors import InputError
from medkernels.mrml.points import PointPairs
from medkernels.mrml.records import names_of, read_record
from medkernels.mrml.segments import LabelPair
from medkernels.mrml.snapshots import Snapshot
from medkernels.mrml.task import Task
from medkernels.mrml.transforms import Replaced, read_transform
from medkernels.progress import Progress, silent
from medkernels.registration import RegistrationParameters, Transform
from medkernels.volume import Volume
from NonRigidMIRegLib.inputs import bySide, optionalMask, snapshots


class Checker:
    """Pairs of point lists and of labels, or None, taken on the main thread."""

    def __init__(self, points: Any, labels: Any, replaced: Replaced) -> None:
        self.points = None if points is None else PointPairs.of(points, "points", replaced)
        self._labels = None if labels is None else LabelPair(labels, "labels to check", replaced)
        given = bySide("checkPoints", points) | bySide("checkLabels", labels)
        self.nodes, self.names = list(given.values()), names_of(**given)

    def measure(
        self, fixed: Volume, moving: Volume, transform: Transform, progress: Progress = silent, labels: bool = True
    ) -> Any:
        """The `Checks`, for which only the volumes' grids count. Each label of a segmentation has its `name` too."""
        from medkernels.workflows.checks import check_registration

        result: Any = SimpleNamespace(fixed=fixed, moving=moving, transform=transform)
        checks = check_registration(result, points=self.points and self.points.lps)
        if self._labels is None or not labels:
            return checks
        parts = []
        for maps in self._labels.whole((fixed, moving), progress):
            progress(0.0, "Measuring the labels")
            if self._labels.names and not np.intersect1d(*(side.array[side.array > 0] for side in maps)).size:
                continue  # such as a segment that nothing was painted in yet
            parts.append(check_registration(result, labels=maps))
        warnings = dict.fromkeys(text for part in (checks, *parts) for text in part.warnings)
        return dataclasses.replace(checks, labels=self._joined(parts), warnings=tuple(warnings))

    def _joined(self, parts: list[Any]) -> dict[str, Any]:
        assert self._labels is not None
        if not (names := self._labels.names):
            return parts[0].labels
        rows = sorted((row for part in parts for row in part.labels["each"]), key=lambda row: row["label"])
        if not rows:
            raise InputError("no label to check has voxels in both volumes")
        measured = {row["label"] for row in rows}
        return {
            **{
                time: {"mean_dice": float(np.mean([row[time]["dice"] for row in rows]))} for time in ("before", "after")
            },
            "each": [{**row, "name": names[row["label"]]} for row in rows],
            "unmatched": [name for number, name in names.items() if number not in measured] + self._labels.unmatched,
        }


class CheckTask(Task):
    """`NonRigidMIRegLogic.check` describes the arguments."""

    def __init__(
        self, fixedNode: Any, movingNode: Any, transformNode: Any, points: Any = None, labels: Any = None
    ) -> None:
        self._transform, replaced = read_transform(transformNode), Replaced.by(transformNode)
        self._volumes = snapshots((fixedNode, movingNode), "volume", replaced)
        self._checker = Checker(points, labels, replaced)
        super().__init__([fixedNode, movingNode, transformNode, *self._checker.nodes])

    def work(self, progress: Progress) -> None:
        from medkernels.workflows.checks import large_error_mm

        fixed, moving = (volume.grid() for volume in self._volumes)
        self.largeErrorMm = large_error_mm(fixed, moving)
        self.result = self._checker.measure(fixed, moving, self._transform, progress)


class PictureTask(Task):
    """`NonRigidMIRegLogic.checkPicture` describes the arguments."""

    def __init__(
        self,
        fixedNode: Any,
        movingNode: Any,
        transformNode: Any,
        path: str | Path | None = None,
        *,
        uncertainty: Any = None,
        fixedMask: Any = None,
        fixedSegment: str = "",
        movingMask: Any = None,
        movingSegment: str = "",
        device: Any = "auto",
    ) -> None:
        self._transform, replaced = read_transform(transformNode), Replaced.by(transformNode)
        self._volumes = snapshots((fixedNode, movingNode), "volume", replaced)
        self._uncertainty = uncertainty and Snapshot.of(uncertainty, "likely error")
        self._masks = (
            optionalMask(fixedMask, "fixed mask", fixedSegment, replaced.fixed),
            optionalMask(movingMask, "moving mask", movingSegment, replaced.moving),
        )
        record, known = read_record(transformNode), vars(RegistrationParameters())
        self._settings = {name: value for name, value in (record.settings if record else {}).items() if name in known}
        self._path, self._device = path, device
        super().__init__([fixedNode, movingNode, transformNode])

    def work(self, progress: Progress) -> None:
        from medkernels.io import write_picture
        from medkernels.workflows.picture import draw_registration

        fixed, moving = volumes = tuple(volume.in_world(progress) for volume in self._volumes)
        result: Any = SimpleNamespace(fixed=fixed, moving=moving, transform=self._transform)
        doubt = self._uncertainty.in_world(progress) if self._uncertainty else self._likelyError(volumes, progress)
        progress(1.0, "Drawing the picture")
        self.result = draw_registration(result, doubt)
        if self._path is not None:
            write_picture(self._path, self.result)

    def _likelyError(self, volumes: tuple[Volume, ...], progress: Progress) -> Volume:
        from medkernels.device import select_device
        from medkernels.registration import register
        from medkernels.registration.steering.channels import in_grey
        from medkernels.registration.uncertainty import Opinions

        masks = tuple(mask and mask.on_grid(grid, progress) for mask, grid in zip(self._masks, volumes, strict=True))
        parameters, device = RegistrationParameters(**self._settings), select_device(self._device)
        grey = in_grey(*volumes)[0]
        return Opinions(register, grey, masks, parameters, device).likely_error(self._transform, progress)
