"""The operations that both devices supply, and the constants that they share. `features` has those of SIFT.

A *picture* is uint8 RGBA. A *pyramid* is one flat float32 array of four square levels, the working image first: the
logarithm of brightness, band-passed, less the camera's own pattern, and compressed by asinh; NaN where it is unknown.
A *canvas* is uint8 RGBA whose fourth channel is the best centrality with which each pixel has been seen.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from medkernels.mosaic.features import Extractor, Matcher, MatchSettings, SiftSettings
from medkernels.mosaic.view.geometry import SIDE, View
from medkernels.mosaic.warps import Warp

LEVELS = 4
LEVEL_STARTS = tuple(sum((SIDE >> finer) ** 2 for finer in range(level)) for level in range(LEVELS + 1))
CELLS = 16  # along each side of a thumbnail and of a grid of gains
FINE = 64  # the same, of the grid on which keyframes are compared: a particle fills one of its cells
UNSEEN = 255
LEAST_CLAIM = 1e-3  # a view paints nothing where its centrality is multiplied by less
TILES = 8  # along each side of the grid in which an alignment reports its agreement

LUMA = (0.299, 0.587, 0.114)
DARKEST = 4.0  # a pixel no brighter than this is taken to be outside the field
LOG_OFFSET = 8.0  # keeps the logarithm from raising the noise of dark pixels
BLUR_RADIUS = 12
SIGMAS = ((1.1, 5.0), *[(0.8, 3.0)] * (LEVELS - 1))  # of each level: the first hides grain, the second finds shading
MIN_WEIGHT = 0.6  # a coarse pixel needs this share of usable pixels
KNEE = 0.012  # contrast past which asinh compresses, so that a few bright particles cannot outvote faint vessels
SIFT_GAIN = 40.0  # grey levels for each unit of a pyramid

MAX_STEPS = 10  # Gauss-Newton steps on each level
SETTLED = 0.02  # pixels of the level: a smaller step is the last
OUTLIER_SCALE = 2.5  # mean absolute residuals at which the Cauchy weight is a half
PIXELS_PER_SAMPLE = 12.0  # neighbouring residuals are correlated, so this many count as one
STIFFNESS = (1.0, 1.0, 100.0, 100.0, 1e5, 1e5, 1e5, 1e5)  # 1 / variance of each motion from the start

MATCH_STEPS = 4  # on each level, for the shift of a tile
MATCH_WINDOW = 16  # pixels of a coarse level round a tile's centre: fewer would match by chance
MATCH_STIFFNESS = 1 / 0.03**2  # 1 / variance of a tile's shift

Array = Any
"""An array where the operations run: NumPy's, or a `DeviceArray`."""

Box = tuple[int, int, int, int]
"""Left, top, right and bottom; the last two are excluded."""


@dataclass(eq=False)
class Optics:
    """A view, with its arrays where the operations run."""

    view: View
    centrality: Array
    table: Array | None
    pattern: Array  # laid out as a pyramid: what the camera adds to every frame, before compression
    lessons: int = 0  # frames that `pattern` has been learnt from


@dataclass(frozen=True)
class Fit:
    """The outcome of a dense alignment."""

    matrix: np.ndarray  # view coordinates of the frame to those of the reference
    tiles: np.ndarray  # (TILES * TILES, 4): share of pixels compared; sums of frame², reference² and their product


class FrameKernels(Protocol):
    def develop(self, frame: np.ndarray, gain: float, optics: Optics) -> Array:
        """The picture in a (rows, columns, channels) frame, which `gain` brings to 0..255."""

    def condition(self, picture: Array, optics: Optics, hidden: np.ndarray) -> tuple[Array, np.ndarray]:
        """A picture's pyramid less its `hidden` cells, and every cell's sums of red, green, blue and 1 in the field."""

    def grey(self, picture: Array, out: Array) -> None:
        """A picture's brightness, for SIFT."""

    def contrast(self, pyramid: Array, out: Array) -> None:
        """A pyramid's first level as 0..255, for SIFT."""


class AlignmentKernels(Protocol):
    def align(
        self, pyramid: Array, references: Sequence[Array], starts: Sequence[np.ndarray], levels: range, freedoms: int
    ) -> list[Fit]:
        """Refine each start by robust Gauss-Newton steps, from the last of `levels` to the first.

        Level 3 moves only by shifts, level 2 by similarities and level 1 by affinities.
        """

    def match(self, pyramid: Array, references: Sequence[Array], matrices: Sequence[np.ndarray]) -> np.ndarray:
        """For each reference, the shift of each tile, made before its matrix, that fits best.

        (references, TILES * TILES, 7): the centre of the tile's detail, its shift, and the xx, xy and yy of the
        shift's inverse covariance. That is zero for a tile that is mostly out of sight, and may be negative by chance.
        """

    def learn_pattern(self, pyramid: Array, reference: Array, matrix: np.ndarray, pattern: Array, rate: float) -> None:
        """Add to the pattern `rate` times what is left of `pyramid` when the scene, from `reference`, is taken away."""


class PaintingKernels(Protocol):
    def paint(self, canvas: Array, box: Box, warp: Warp, picture: Array, optics: Optics, gains: Array) -> None:
        """Blend a picture, which `warp` takes to the canvas, into a box of it. The more central view prevails.

        A square grid of `gains` multiplies its red, green, blue and centrality.
        """

    def differences(
        self, looks: Array, own: np.ndarray, own_warps: Warp, others: Array, other: np.ndarray, other_warps: Warp
    ) -> np.ndarray:
        """For each pair, how far each cell of `looks[own]` lies outside the four cells of `others[other]` round it.

        Both are (views, FINE, FINE, 4): logarithms of red, green and blue, NaN where unknown, and a spare. Each pair
        has two warps to one map. The result is (pairs, FINE, FINE) bytes: hundredths in the worst colour, or UNSEEN.
        """

    def crop(self, canvas: Array, box: Box, step: int) -> Array:
        """A copy of every `step`th pixel of a box, which is empty where it reaches beyond the canvas."""


class Backend(Protocol):
    """One queue of work, for one thread at a time. Every call belongs inside `with backend.active():`."""

    frames: FrameKernels
    alignment: AlignmentKernels
    painting: PaintingKernels

    def active(self) -> AbstractContextManager[Any]: ...

    def wait(self) -> None:
        """Return once all work is done."""

    def repeatable(self, work: Callable[[], None]) -> Callable[[], None]:
        """The cheapest way to do the same work on the same arrays again and again."""

    def zeros(self, shape: tuple[int, ...], dtype: type) -> Array: ...

    def upload(self, array: np.ndarray) -> Array: ...

    def download(self, array: Array) -> np.ndarray: ...

    def extractor(self, shape: tuple[int, int], settings: SiftSettings) -> Extractor:
        """SIFT for images of (rows, columns)."""

    def matcher(self, capacity: int, settings: MatchSettings) -> Matcher:
        """A matcher for sets of up to `capacity` features."""


def blur_taps() -> np.ndarray:
    """(LEVELS, 2, 2 * BLUR_RADIUS + 1) Gaussian weights. Their scale cancels in a normalised average."""
    offsets = np.arange(-BLUR_RADIUS, BLUR_RADIUS + 1) / np.array(SIGMAS)[..., None]
    return np.where(abs(offsets) < 4, np.exp(-0.5 * offsets**2), 0).astype(np.float32)


def level_of(pyramid: np.ndarray, level: int) -> np.ndarray:
    return pyramid[LEVEL_STARTS[level] : LEVEL_STARTS[level + 1]].reshape(SIDE >> level, SIDE >> level)
