"""Corrects a result in its own nodes, again and again, while its images stay on the device."""

import time
from collections.abc import Iterator
from typing import Any

import slicer

from medkernels.errors import InputError
from medkernels.mrml.task import Task
from medkernels.progress import Progress, span
from NonRigidMIRegLib.corrections import Pairs, addCorrections, addDrag, readCorrections
from NonRigidMIRegLib.outputs import RegistrationOutputs
from NonRigidMIRegLib.task import Run


class Resident:
    """A run whose images go to the device on first use. One thread at a time may use it."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._corrector: Any = None

    def corrector(self) -> Any:
        from medkernels.registration import Corrector

        if self._corrector is None:
            self._corrector = Corrector(self.run.first)
        return self._corrector

    def close(self) -> None:
        if self._corrector is not None:
            self._corrector.close()
            self._corrector = None


class CorrectionTask(Task):
    """Makes the outputs follow `pairs`, which are all the corrections."""

    def __init__(self, resident: Resident, pairs: Pairs) -> None:
        super().__init__(resident.run.outputs.nodes.values())
        if not all(map(slicer.mrmlScene.IsNodePresent, self.nodes)):
            raise InputError("an output of this result was deleted: register again")
        self._resident, self._pairs, self._started = resident, pairs, time.perf_counter()

    def work(self, progress: Progress) -> None:
        pairs = self._pairs.within(self._resident.run.first.fixed)
        found = self._resident.corrector().correct(*pairs, span(progress, 0.0, 0.95))
        self._answer = self._resident.run.answer(found, self._pairs, self._started, span(progress, 0.95, 1), quick=True)

    def finish(self) -> Iterator[None]:
        # In one step, so that a newer correction never finds the outputs half written.
        list(self._resident.run.write(self._answer))
        self.result = self._resident.run.result(self._answer)
        return iter(())


class Corrections:
    """What `NonRigidMIRegLogic.corrections` returns. `points` is the list that holds them."""

    def __init__(self, result: RegistrationOutputs, points: Any = None) -> None:
        if not isinstance(result, RegistrationOutputs) or result.transform is None:
            raise InputError("only a result of `process` with a transform can be corrected")
        self._resident, self._transform = Resident(result._run), result.transform
        self.points = points or addCorrections(f"{result.transform.GetName().removesuffix(' transform')} corrections")

    def drag(self, start: Any, end: Any, progress: Progress | None = None) -> RegistrationOutputs:
        """What the warped volume shows at the RAS point `start` belongs at `end`."""
        index = addDrag(self.points, self._transform, start, end)
        try:
            return self.update(progress)
        except BaseException:
            self.points.RemoveNthControlPoint(index)
            raise

    def update(self, progress: Progress | None = None) -> RegistrationOutputs:
        """Follow `points`, after some were moved or removed."""
        return CorrectionTask(self._resident, readCorrections(self.points)).run(progress)

    def close(self) -> None:
        """Free the device's memory."""
        self._resident.close()

    def __enter__(self) -> "Corrections":
        return self

    def __exit__(self, *unused: Any) -> None:
        self.close()
