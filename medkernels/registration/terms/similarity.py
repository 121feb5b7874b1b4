"""The term that compares one level's images."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from medkernels.registration.backend import TALLY_ONE, Array, Backend, Masks
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.models.positions import Positions
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.pyramid import Level
from medkernels.registration.sampler import Sampler
from medkernels.registration.terms import Metric
from medkernels.registration.terms.correlation import Correlation
from medkernels.registration.terms.descriptors import Descriptors
from medkernels.registration.terms.difference import Difference
from medkernels.registration.terms.information import Information, NormalizedInformation

METRICS: Mapping[str, Callable[[Backend, Sampler, RegistrationParameters], Metric]] = {
    "mi": Information,
    "nmi": NormalizedInformation,
    "lcc": Correlation,
    "mind": Descriptors,
}
LATER_WEIGHT = 2.5  # for a metric that joins another: it is there to overrule that one's mistakes


class Comparison(NamedTuple):
    """One pair of images, its metrics, and their gains."""

    sampler: Sampler
    metrics: list[Metric]
    gains: list[float]


class Similarity:
    """The sum of `metrics`' costs. `freeze` chooses the voxels that take part, and `enqueue` measures them.

    Holding that choice still while optimising keeps the cost smooth, and gives no reward for changing the overlap.
    One that `is_steered` also compares the level's channels and guides.
    """

    def __init__(
        self,
        backend: Backend,
        level: Level,
        lattice: Lattice,
        metrics: Sequence[str],
        parameters: RegistrationParameters,
        is_steered: bool = False,
    ) -> None:
        self._backend, self.positions = backend, Positions(backend, level, lattice)
        channels, guides = (level.channels, level.guides) if is_steered else ((), ())
        samples, rows = backend.zeros((*level.fixed.values.shape, 4)), self.positions.rows
        # A lone pair has read the positions by the time that its forces overwrite them.
        forces = backend.empty(rows.shape) if channels or guides else rows
        # Between the sum, which suits channels that show different things, and the mean, which suits copies.
        share = (1 + len(channels)) ** -0.5
        self._images, self._guides = list[Comparison](), list[Comparison]()
        for pair in level, *channels:
            sampler = Sampler(backend, self.positions, pair, samples, forces)
            own = [METRICS[name](backend, sampler, parameters) for name in metrics]
            gains = [share * metric.gain * (LATER_WEIGHT if n else 1) for n, metric in enumerate(own)]
            self._images.append(Comparison(sampler, own, gains))
        for pair in guides:
            sampler = Sampler(backend, self.positions, pair, samples, forces)
            self._guides.append(Comparison(sampler, [Difference(backend, sampler)], [Difference.gain]))
        self.sampler, self._active = self._images[0].sampler, self._images[:1]
        self._frozen: tuple[object, ...] = ()

    @property
    def worth(self) -> np.ndarray:
        """Of a tally with a place for each metric and one for penalties: in the cost, and in the first metric.

        A voxel weighs the same in each pair, however many of them the pair has.
        """
        costs = [
            -gain * metric.unit * sampler.count / self.sampler.count
            for sampler, metrics, gains in self._active
            for metric, gain in zip(metrics, gains, strict=True)
        ]
        return np.array([[*costs, 1 / TALLY_ONE], [self._images[0].metrics[0].unit, *[0] * len(costs)]])

    def insist(self, times: float) -> None:
        """Weigh the guides so many times as much as usual."""
        for guide in self._guides:
            guide.gains[0] = times * Difference.gain

    def freeze(self, matrix: np.ndarray, coefficients: Array, masks: Masks | None = None) -> int:
        """Set the affine part, and count the unmasked voxels that land in the moving image.

        Asking again with the same arrays does nothing, so they must not have been changed.
        """
        asked = matrix, coefficients, *(masks or self.positions.level.masks)
        if self._frozen and all(map(operator.is_, asked, self._frozen)):
            return self.sampler.count
        self._frozen = asked
        self.positions.expand(coefficients)
        self.sampler.select(matrix, masks)
        for channel in self._images[1:]:
            channel.sampler.select(matrix, within=self.sampler)
        for guide in self._guides:
            guide.sampler.select(matrix)
        self._active = [pair for pair in self._images + self._guides if pair.sampler.count]
        for pair in self._active:
            for metric in pair.metrics:
                metric.freeze()
        return self.sampler.count

    def enqueue(self, coefficients: Array, gradient: Array | None, tally: Array) -> None:
        """It overwrites the gradient, and so is a problem's first term."""
        self.positions.expand(coefficients)
        place = 0
        for sampler, metrics, gains in self._active:
            sampler.is_fresh = False
            for number, (metric, gain) in enumerate(zip(metrics, gains, strict=True), place):
                metric.measure(-gain / self.sampler.count, tally[number : number + 1])
            for number, metric in enumerate(() if gradient is None else metrics, place):
                metric.carry_back(add=number > 0)
            place += len(metrics)
        if gradient is not None:
            self.positions.gather(self.sampler.forces, gradient)

    def measured(self, matrix: np.ndarray, coefficients: Array) -> float:
        """The metric over the voxels that overlap under this very transform; NaN if none do."""
        return self.values(coefficients)[0] if self.freeze(matrix, coefficients) else np.nan

    def values(self, coefficients: Array) -> list[float]:
        """Each of the first pair's metrics, over the frozen voxels."""
        counts = self._tally(coefficients).tolist()
        return [metric.unit * count for metric, count in zip(self._images[0].metrics, counts, strict=False)]

    def cost_at(self, coefficients: Array) -> float:
        """Likewise, of all the pairs."""
        return float(self.worth[0] @ self._tally(coefficients))

    def moving_image(self, matrix: np.ndarray, coefficients: Array) -> tuple[np.ndarray, np.ndarray]:
        """See `Sampler.image`. Freeze again after it."""
        self._frozen = ()
        self.positions.expand(coefficients)
        self.sampler.select(matrix)
        return self.sampler.image()

    def _tally(self, coefficients: Array) -> np.ndarray:
        tally = self._backend.zeros((1 + sum(len(pair.metrics) for pair in self._active),), np.int64)
        self.enqueue(coefficients, None, tally)
        return self._backend.download(tally)
