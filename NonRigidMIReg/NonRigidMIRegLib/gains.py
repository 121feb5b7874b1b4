"""A run's history as one curve."""

import itertools
from collections.abc import Sequence

import numpy as np

from medkernels.registration import Iteration


def chainedGains(history: Sequence[Iteration]) -> np.ndarray:
    """For each iteration, what had been gained by then, as a percentage of the most that the run gained.

    Similarities compare only within a level, so each level's gain is added to those before it. Where a level tries a
    second start, the curve rises only once that has overtaken the first.
    """
    curve: list[float] = []
    earlier = 0.0
    for _level, group in itertools.groupby(history, lambda step: step[:2]):
        steps, floor = list(group), -np.inf
        for number, step in enumerate(steps):
            if number and step.iteration <= steps[number - 1].iteration:
                floor = curve[-1]
            curve.append(max(earlier + step.metric - steps[0].metric, floor))
        earlier += steps[-1].metric - steps[0].metric
    return 100 * np.array(curve) / (np.abs(curve).max(initial=0) or 1)
