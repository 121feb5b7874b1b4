"""One registration of two volumes, from nodes to nodes."""

import dataclasses
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from medkernels.errors import InputError
from medkernels.mrml.records import names_of
from medkernels.mrml.task import Task
from medkernels.progress import Progress, span
from medkernels.registration import Iteration, RegistrationResult
from medkernels.volume import Volume
from NonRigidMIRegLib.checks import Checker
from NonRigidMIRegLib.corrections import Pairs, readCorrections
from NonRigidMIRegLib.inputs import Inputs
from NonRigidMIRegLib.outputs import PairOutputs, RegistrationOutputs


class Answer(NamedTuple):
    """A result with its corrections, and all that was computed from it."""

    found: RegistrationResult
    volumes: dict[str, Volume]
    checks: Any
    strays: int
    """How many corrections lie outside the fixed volume."""
    seconds: float


@dataclasses.dataclass(frozen=True)
class Run:
    """What stays of a registration, so that it can be corrected: its result without corrections, and its outputs."""

    first: RegistrationResult
    outputs: PairOutputs
    checker: Checker
    names: dict[str, str]
    preset: str | None
    warnings: Sequence[str]

    def answer(
        self, found: RegistrationResult, pairs: Pairs, started: float, progress: Progress, quick: bool
    ) -> Answer:
        """On any thread. A `quick` one leaves out the likely error and the labels' check."""
        volumes = self.outputs.compute(found, progress, ("uncertainty",) if quick else ())
        measure = functools.partial(self.checker.measure, found.fixed, found.moving, found.transform, progress)
        try:
            checks = measure(labels=not quick)
        except InputError as error:  # no reason to lose the registration
            checks = measure(labels=False)
            checks = dataclasses.replace(checks, warnings=(*checks.warnings, f"the labels were not checked: {error}"))
        seconds = self.first.report.seconds if quick and found is self.first else time.perf_counter() - started
        return Answer(found, volumes, checks, len(pairs.fixed) - len(pairs.within(found.fixed).fixed), seconds)

    def write(self, answer: Answer) -> Iterator[None]:
        found = answer.found
        self.outputs.outputs.describe(
            module="NonRigidMIReg",
            inputs=self.names,
            settings={"preset": self.preset, **vars(found.parameters)},
            device=found.device.name,
            seconds=answer.seconds,
            report={**found.report.as_dict(), **answer.checks.as_dict()},
            warnings=self._warnings(answer),
        )
        yield from self.outputs.write(found, answer.volumes)

    def result(self, answer: Answer) -> RegistrationOutputs:
        """Once it is written."""
        return RegistrationOutputs(
            report=answer.found.report,
            device=answer.found.device,
            warnings=self._warnings(answer),
            checks=answer.checks,
            _run=self,
            **self.outputs.nodes,
        )

    def _warnings(self, answer: Answer) -> tuple[str, ...]:
        isStale = "uncertainty" in self.outputs.nodes and "uncertainty" not in answer.volumes
        stale = ["the likely error dates from before the last correction: apply again to renew it"] * isStale
        strays = ["corrections that end outside the fixed volume are left out"] * bool(answer.strays)
        return *answer.found.warnings, *answer.checks.warnings, *self.warnings, *stale, *strays


class RegistrationTask(Task):
    """`NonRigidMIRegLogic.process` describes the arguments."""

    def __init__(
        self,
        fixedNode: Any,
        movingNode: Any,
        *,
        outputs: Any = ("transform", "warped"),
        initialTransform: Any = None,
        movingLabels: Any = None,
        checkPoints: Any = None,
        checkLabels: Any = None,
        corrections: Any = None,
        **options: Any,
    ) -> None:
        self._started = time.perf_counter()
        self._outputs = written = PairOutputs(outputs, fixedNode, movingNode, initialTransform, movingLabels)
        self._inputs = Inputs(fixedNode, movingNode, written.replaced, initialTransform=initialTransform, **options)
        self._checker = Checker(checkPoints, checkLabels, written.replaced)
        self._corrections = readCorrections(corrections)
        inputs = [*self._inputs.nodes, *self._checker.nodes, movingLabels]
        # The last result may be the start of the next, which then replaces it.
        written.outputs.refuse(node for node in inputs if node is not written.nodes.get("transform"))
        super().__init__([*inputs, *written.nodes.values()])
        self.names = self._inputs.names | self._checker.names | names_of(movingLabels=movingLabels)
        self.history: list[Iteration] = []
        """Grows while the work runs."""

    def work(self, progress: Progress) -> None:
        from medkernels import registration

        arguments, pairs = self._inputs.arguments(span(progress, 0.0, 0.05)), self._corrections
        found = registration.register(**arguments, progress=span(progress, 0.05, 0.9), on_iteration=self.history.append)
        preset = arguments.get("preset")
        self._run = Run(found, self._outputs, self._checker, self.names, preset, self._inputs.warnings)
        if len(pairs.fixed):
            with registration.Corrector(found) as corrector:
                found = corrector.correct(*pairs.within(found.fixed), span(progress, 0.9, 0.95))
        self._answer = self._run.answer(found, pairs, self._started, span(progress, 0.95, 1.0), quick=False)

    def finish(self) -> Iterator[None]:
        yield from self._run.write(self._answer)
        self.result = self._run.result(self._answer)
