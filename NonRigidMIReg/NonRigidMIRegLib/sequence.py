"""Brings every frame of a 4D sequence onto one of them."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import slicer

from medkernels.errors import InputError
from medkernels.mrml import images, sequences
from medkernels.mrml.nodes import SEQUENCE, TABLE, Outputs, plain_class
from medkernels.mrml.records import names_of
from medkernels.mrml.snapshots import Snapshot
from medkernels.mrml.tables import write_table
from medkernels.mrml.task import Task
from medkernels.mrml.transforms import write_transform
from medkernels.progress import Progress, span
from medkernels.registration import Iteration, Report, Transform
from medkernels.volume import Volume
from NonRigidMIRegLib.inputs import optionalMask

POSE_COLUMNS = (*(f"angle_{axis}_degrees" for axis in "xyz"), *(f"shift_{axis}_mm" for axis in "xyz"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequenceOutputs:
    """Sequence nodes with the input's index values.

    Registering gives a report for each frame but the fixed one, by its number. Stabilizing gives the table `motion`.
    """

    reports: dict[int, Report]
    device: Any
    warnings: tuple[str, ...]
    transforms: Any = None
    warped: Any = None
    motion: Any = None


class SequenceTask(Task):
    """`NonRigidMIRegLogic.processSequence` describes the arguments."""

    kinds: Any = {"transforms": (SEQUENCE, "transforms"), "warped": (SEQUENCE, "warped")}  # noqa: RUF012

    def __init__(
        self,
        sequenceNode: Any,
        fixedFrame: int = 0,
        *,
        outputs: Any = None,
        fixedMask: Any = None,
        fixedSegment: str = "",
        **options: Any,
    ) -> None:
        count = sequences.require_volume_sequence(sequenceNode, "input sequence")
        if count < 2:
            raise InputError("the input sequence has only one frame")
        if fixedFrame not in range(count):
            raise InputError(f"the fixed frame must be a whole number from 0 to {count - 1}, not {fixedFrame!r}")
        outputs = [*self.kinds] if outputs is None else outputs
        self._outputs = Outputs(outputs, self.kinds, sequenceNode.GetName(), [sequenceNode])
        super().__init__([sequenceNode, fixedMask, *self._outputs.nodes.values()])
        earlier = self._outputs.nodes.get("transforms")
        placing = {
            "ignoring": (earlier and sequences.proxy_of(earlier),),
            "placed_as": sequences.proxy_of(sequenceNode),
        }
        self._frames = [
            Snapshot.of(sequenceNode.GetNthDataNode(n), f"frame {n} of", vectors=True, **placing) for n in range(count)
        ]
        self._sequence, self._frameClass = sequenceNode, plain_class(sequenceNode.GetNthDataNode(0))
        self._indexValues = [sequenceNode.GetNthIndexValue(n) for n in range(count)]
        self._fixedFrame = int(fixedFrame)
        self._fixedMask = optionalMask(fixedMask, "fixed mask", fixedSegment)
        self._options = {"interpolation": "nearest", **options} if self._frames[0].is_labels else options
        self._names = names_of(sequenceNode=sequenceNode, fixedMask=fixedMask, fixedSegment=fixedSegment)
        self._transforms = dict.fromkeys(range(count), Transform(np.eye(4)))
        self._warped: dict[int, Volume] = {}
        self._reports: dict[int, Report] = {}
        self.history: list[Iteration] = []
        """That of the frame being registered."""

    def work(self, progress: Progress) -> None:
        from medkernels.registration.engine import Fixed, register

        fixed = self._warped[self._fixedFrame] = self._frames[self._fixedFrame].in_world(span(progress, 0, 0))
        mask = self._fixedMask and self._fixedMask.on_grid(fixed, span(progress, 0, 0))
        prepared = Fixed(fixed, mask)
        others = [n for n in range(len(self._frames)) if n != self._fixedFrame]
        for done, n in enumerate(others):

            def report(fraction: float, message: str, done: int = done, n: int = n) -> None:
                progress((done + fraction) / len(others), f"Frame {n}: {message}")

            self.history = []
            try:
                moving = self._frames[n].in_world(span(report, 0, 0))
                found = register(prepared, moving, progress=report, on_iteration=self.history.append, **self._options)
            except InputError as error:
                raise InputError(f"frame {n}: {error}") from None
            self._transforms[n], self._reports[n], self._device = found.transform, found.report, found.device
            self._settings = vars(found.parameters)
            if "warped" in self._outputs:
                self._warped[n] = found.warped
        self._warnings = tuple(f"frame {n}: {text}" for n, each in self._reports.items() for text in each.warnings)
        frames = {n: each.as_dict() for n, each in self._reports.items()}
        histories = [frame.pop("history") for frame in frames.values()]
        self._report: dict[str, Any] = {"frames": frames, "history": histories[-1]}

    def finish(self) -> Iterator[None]:
        self._outputs.describe(
            module="NonRigidMIReg",
            inputs=self._names,
            settings={"preset": self._options.get("preset"), "fixedFrame": self._fixedFrame, **self._settings},
            device=self._device.name,
            report=self._report,
            warnings=self._warnings,
        )
        for name, make in {"transforms": self._transformNode, "warped": self._warpedNode}.items():
            if name in self._outputs:
                items = ((value, make(n)) for n, value in enumerate(self._indexValues))
                yield from sequences.write_sequence(self._outputs.node(name), sequences.Index.of(self._sequence), items)
        self._writeRest()
        self.result = SequenceOutputs(
            reports=self._reports, device=self._device, warnings=self._warnings, **self._outputs.nodes
        )

    def _writeRest(self) -> None:
        """The outputs that are not sequences."""

    def _transformNode(self, n: int) -> Any:
        node = slicer.vtkMRMLTransformNode()
        write_transform(node, self._transforms[n])
        return node

    def _warpedNode(self, n: int) -> Any:
        node = getattr(slicer, self._frameClass)()
        # The sequence takes a copy, so each array can go as soon as it is written.
        images.write_volume(node, self._warped.pop(n))
        images.copy_look(node, self._sequence.GetNthDataNode(n))
        return node


class StabilizeTask(SequenceTask):
    """`NonRigidMIRegLogic.stabilize` describes the arguments."""

    kinds: Any = {**SequenceTask.kinds, "warped": (SEQUENCE, "stabilized"), "motion": (TABLE, "motion")}  # noqa: RUF012

    def work(self, progress: Progress) -> None:
        from medkernels.device import select_device
        from medkernels.workflows.series import stabilize

        options = dict(self._options)
        self._device = select_device(options.pop("device", "auto"))
        frames = [frame.in_world(span(progress, 0, 0)) for frame in self._frames]
        mask = self._fixedMask and self._fixedMask.on_grid(frames[self._fixedFrame], span(progress, 0, 0))
        found = stabilize(
            frames, reference=self._fixedFrame, mask=mask, device=self._device, progress=progress, **options
        )
        self._motion, self._warnings = found.motion, found.warnings
        self._warped = {n: found.series[n] for n in range(len(frames))}
        self._transforms |= {n: each.transform for n, each in enumerate(found.motion) if each.transform is not None}
        self._settings = stabilizingDefaults(options.get("preset")) | options
        largest = max(each.displacement_mm or 0 for each in found.motion)
        self._report = {"stabilized": len(frames), "largest_displacement_mm": largest}

    def _writeRest(self) -> None:
        if "motion" not in self._outputs:
            return
        rows = [
            [*each.pose.angles_degrees, *each.pose.shifts_mm, each.displacement_mm, each.step_mm]
            if each.pose
            else [np.nan] * (len(POSE_COLUMNS) + 2)
            for each in self._motion
        ]
        figures = dict(zip((*POSE_COLUMNS, "displacement_mm", "step_mm"), np.array(rows, float).T, strict=True))
        columns = {"frame": np.arange(len(rows), dtype=np.int32), "index": self._indexValues, **figures}
        with self._outputs.writing("motion") as node:
            write_table(node, {**columns, "warnings": ["; ".join(each.warnings) for each in self._motion]})


def stabilizingDefaults(preset: str | None) -> dict[str, Any]:
    """The parameters that stabilizing sets, unless the preset does."""
    from medkernels.registration import PRESETS
    from medkernels.workflows.series import DEFAULTS

    return {name: value for name, value in DEFAULTS.items() if name not in PRESETS[preset or "default"]}
