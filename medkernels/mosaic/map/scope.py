"""What any scope's view of smooth tissue is like. This alone gives a map its shape, and needs no calibration.

A view that is tilted by an angle is stretched along the tilt by one over its cosine, and the tangent of that angle is
the focal length times the homography's tilt. A scope keeps to roughly one distance. Its lens bends all views alike.
"""

from dataclasses import dataclass, replace

import numpy as np

from medkernels.mosaic.homography import motion, shape_of
from medkernels.mosaic.warps import BENDS, MOTIONS, TERMS, Warp

USUAL = np.array([np.log(1.6), 0, 0])  # `Scope.unknowns`, with a field of 64 degrees
# Standard deviations. Those of zoom and tilt are several times a scope's, since keyframes in a row say much the same.
ZOOM, STRETCH, TILT = 0.6, 0.005, 3.0
LEAST_TILT, TILT_PER_SEEN = 0.03, 8.0
STEEP = 0.45  # a tilt of 35 degrees, past which more soon becomes very unlikely: the horizon would come into view
STRETCH_PER_BEND = 2.0  # bumps stretch a view as well as bend it
LEAST_BEND, BUMPY, MOST_BEND = 2e-5, 0.003, 0.007
BEND_PER_RELIEF, FLAT_RELIEF = 4.0, 5e-4  # the rim and the pixels give flat tissue that much
_NUDGE = 1e-6
_NUDGES = _NUDGE * np.eye(12, 11, -1)  # none, and one for each motion and each unknown of the scope


def _in_bends(x_terms: list[int], y_terms: list[int]) -> np.ndarray:
    """The amounts of `BENDS` in a field that is a sum of monomials."""
    field = np.zeros((TERMS, 2))
    field[x_terms, 0] = field[y_terms, 1] = 1
    return np.linalg.solve(np.concatenate([MOTIONS, BENDS]).reshape(-1, field.size).T, field.ravel())[len(MOTIONS) :]


# The square of the radius, times a step along x, a step along y, and the point itself.
_SIDEWAYS, _RADIAL = np.array([_in_bends([3, 5], []), _in_bends([], [3, 5])]), _in_bends([6, 8], [7, 9])


def _bend_for(relief: float) -> float:
    return min(max(BEND_PER_RELIEF * (relief - FLAT_RELIEF), LEAST_BEND), MOST_BEND)


@dataclass(frozen=True)
class Scope:
    """What a map's views share."""

    log_focal: float = float(USUAL[0])
    lens: float = 0.0  # radial distortion, at the rim
    bowl: float = 0.0  # the tissue's mean curvature, times half of the usual distance
    bend: float = LEAST_BEND  # the standard deviation of each bend from what those explain
    log_zoom: float = 0.0
    tilt: float = TILT  # its standard deviation

    @property
    def unknowns(self) -> np.ndarray:
        return np.array([self.log_focal, self.lens, self.bowl])

    @property
    def sureness(self) -> np.ndarray:
        """One over the variances of the `unknowns`. Where nothing bends, neither a lens nor a bowl does."""
        return np.array([0.1, 4 * self.bend, 12 * self.bend]) ** -2

    def stepped(self, step: np.ndarray) -> "Scope":
        log_focal, lens, bowl = (self.unknowns + step).tolist()
        return replace(self, log_focal=log_focal, lens=lens, bowl=bowl)

    def wary(self, relief: float) -> "Scope":
        """For a view that no later one checks, and whose link may show more relief than the map has so far.

        The stretch that bumps leave would pass for ever more tilt, and so for zoom.
        """
        bend = max(self.bend, _bend_for(relief))
        return replace(self, bend=bend, tilt=min(self.tilt, STEEP * max(BUMPY / bend, 1)))

    def seeing(self, warps: Warp, reliefs: list[float]) -> "Scope":
        """Flat tissue keeps its views stiff, so that they do not drift; tissue with relief lets them bend."""
        bend, shapes = _bend_for(float(np.mean(reliefs))), shape_of(warps.matrix)
        # A scope that has only looked straight at the tissue is expected to go on so, which keeps its map steady.
        tilt = min(LEAST_TILT + TILT_PER_SEEN * float(np.hypot(*shapes[:, 6:].T).mean()), TILT)
        return replace(self, bend=bend, log_zoom=float(shapes[:, 3].mean()), tilt=tilt)


def expectations(warps: Warp, scope: Scope, size: int) -> tuple[np.ndarray, np.ndarray]:
    """How unusual each warp is, in standard deviations, after the derivatives of that.

    They are by its first `size` parameters, and then by the scope's `unknowns`.
    """
    shape = shape_of(warps.matrix[:, None] @ motion(_NUDGES[:, :8]))[..., 3:]
    log_focal, lens, bowl = (scope.unknowns + _NUDGES[:, 8:]).T[..., None]
    zoom, tilt = shape[..., :1] - scope.log_zoom, shape[..., 3:]
    slant = np.exp(log_focal) * (tilt @ [[1], [1j]])
    stretch = ((slant / (1 + np.sqrt(1 + abs(slant) ** 2))) ** 2).view(float)
    bend = lens * _RADIAL + bowl * np.exp(zoom) * (tilt @ _SIDEWAYS - np.exp(-2 * log_focal) * _RADIAL)
    steepness = tilt * (1 + ((tilt**2).sum(axis=2, keepdims=True) / STEEP**2) ** 2)
    found = np.concatenate([zoom, shape[..., 1:3] - stretch, steepness, warps.bend[:, None] - bend], axis=2)
    slopes = (found[:, 1:] - found[:, :1]).swapaxes(1, 2) / _NUDGE
    by_bends = np.broadcast_to(np.eye(5 + len(BENDS), max(size - 8, 0), -5), (*slopes.shape[:2], max(size - 8, 0)))
    slopes = np.concatenate([slopes[..., : min(size, 8)], by_bends, slopes[..., 8:]], axis=2)
    deviations = np.array([ZOOM, STRETCH, STRETCH, scope.tilt, scope.tilt, *[scope.bend] * len(BENDS)])
    deviations[1:3] += STRETCH_PER_BEND * scope.bend
    deviations[5:] *= 1 if size > 8 else np.inf
    return slopes / deviations[:, None], found[:, 0] / deviations
