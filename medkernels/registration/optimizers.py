"""L-BFGS and feedback gradient descent, which run on the device from a level's first iteration to its last.

The device keeps a ring of the latest steps and a ring of the latest directions (preconditioned gradients), as the rows
of one array. `advance` sees only their products with each new gradient, and asks for the next step as a weighted sum of
them. L-BFGS remembers RING - 2 pairs. The host only starts attempts, and reads a log of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from medkernels.device.structs import Struct
from medkernels.registration.backend import Array, Backend

RING = 10  # rows 0 to RING - 1 hold steps, and the next RING directions
PATIENCE = 5
SUFFICIENT_DECREASE = 1e-4
BACKTRACKS = 5
LEAST_CURVATURE = 1e-3  # of a step's slope; a flatter pair would give a wild step
GROWTH, SHRINKAGE = 1.25, 0.5  # of the feedback step
LOG_LENGTH = 2  # the attempt that is being read, and the one that is running
NODES_PER_PART, MAX_PARTS = 256, 256  # how sums over the nodes are shared out

STATE = Struct(
    "State",
    table=("double", RING, 2 * RING),  # each row's product with the gradient at each remembered point
    weights=("double", 2 * RING),  # of the rows, in the step to try
    costs=("double", PATIENCE + 1),  # a ring of the latest iterations'
    cost="double",  # at the best point, as are the next two
    metric="double",
    largest="double",
    slope="double",  # of the cost along the step
    length="double",  # of a step that knows no curvature
    tolerance="double",
    is_lbfgs="int",
    most_iterations="int",
    iterations="int",
    attempts="int",
    here="int",  # the best point's place in the rings
    pairs="int",  # a bit for each place whose step and change of gradient are remembered
    backtracks="int",
    keep="int",  # whether the last trial is the best point
    step_row="int",  # where the step to try goes, and the direction at its end
    direction_row="int",
    is_done="int",
)

SUMS = Struct("Sums", products=("double", 2 * RING), largest="double")
"""Over a share of the nodes: the gradient's product with each row, and the direction's largest magnitude."""

ENTRY = Struct("Entry", cost="double", metric="double", iterations="int", keep="int", is_done="int")
"""Of the log: the STATE after an attempt."""


class DescentKernels(Protocol):
    """`state` is an array of one STATE."""

    def take_step(self, state: Array, rows: Array, base: Array, trial: Array) -> None:
        """If keep, `base = trial`. The weighted sum of the rows goes to the step row, and `trial = base + step`."""

    def measure_direction(self, state: Array, gradient: Array, direction: Array, rows: Array, sums: Array) -> None:
        """Put `direction` in its row, and fill the SUMS."""

    def advance(self, state: Array, sums: Array, tally: Array, worth: Array, log: np.ndarray) -> None:
        """Judge the trial, clear the tally, log an ENTRY and choose the next step. Once done, that is none."""


class Problem(NamedTuple):
    """`evaluate` enqueues the `gradient`, `direction` and `tally` of `parameters`, which are vectors of four floats.

    The cost is `worth[0] @ tally`, and the metric that is reported `worth[1] @ tally`. `is_quick` says that one
    evaluation too many costs less than waiting for each.
    """

    parameters: Array
    gradient: Array
    direction: Array
    tally: Array
    worth: np.ndarray
    evaluate: Callable[[], None]
    is_quick: bool


class Descent:
    """Iterating yields the metric at the start and after each iteration. Then `best` has `cost`."""

    def __init__(
        self, backend: Backend, problem: Problem, method: str, first_step: float, iterations: int, tolerance: float
    ) -> None:
        self._backend, self._problem = backend, problem
        self._start = state = np.zeros(1, STATE.dtype)
        state["is_lbfgs"], state["most_iterations"], state["tolerance"] = method == "lbfgs", iterations, tolerance
        state["length"], state["keep"], state["direction_row"] = first_step, True, RING
        self.best, self.cost = problem.parameters, np.inf

    def __iter__(self) -> Iterator[float]:
        backend, problem, trial = self._backend, self._problem, self._problem.parameters
        kernels: DescentKernels = backend.kernels("descent")
        log, state = backend.mailbox((LOG_LENGTH,), ENTRY.dtype), backend.upload(self._start)
        base, rows, worth = (
            backend.zeros(trial.shape),
            backend.zeros((2 * RING, trial.size)),
            backend.upload(problem.worth),
        )
        sums = backend.empty((min(-(-trial.size // 4 // NODES_PER_PART), MAX_PARTS),), SUMS.dtype)

        def attempt() -> None:
            kernels.take_step(state, rows, base, trial)
            problem.evaluate()
            kernels.measure_direction(state, problem.gradient, problem.direction, rows, sums)
            kernels.advance(state, sums, problem.tally, worth, log)

        reported = -1
        for number, _ in enumerate(backend.repeated(attempt, problem.is_quick)):
            self.cost, metric, iterations, keep, is_done = log[number % LOG_LENGTH].item()
            if iterations > reported:
                reported = iterations
                yield metric
            if is_done:
                self.best = trial if keep else base
                return
