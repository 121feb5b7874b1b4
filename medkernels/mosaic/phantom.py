"""A generated placenta, and fetoscope-like video of it with known poses."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from medkernels.mosaic.homography import scaling, transform

VIEW_RADIUS = 0.47  # of the frame's side
VIEW_WIDTH = 0.27  # of the placenta picture's side


def _clouds(rng: np.random.Generator, size: int, sigma: float) -> np.ndarray:
    """Smooth noise of unit variance."""
    frequencies = np.fft.fftfreq(size)[:, None] ** 2 + np.fft.rfftfreq(size) ** 2
    spectrum = np.fft.rfft2(rng.standard_normal((size, size))) * np.exp(-2 * (np.pi * sigma) ** 2 * frequencies)
    noise = np.fft.irfft2(spectrum, (size, size))
    return (noise / noise.std()).astype(np.float32)


def _vessel_tree(rng: np.random.Generator, size: int, trunks: int) -> np.ndarray:
    """The opacity of vessels that wind and fork outwards from a cord near the centre."""
    opacity = np.zeros((size, size), np.float32)
    rows, columns = np.ogrid[:size, :size]
    cord = size * np.array([0.47, 0.52])
    tips = [(cord, 2 * np.pi * (trunk + 0.6 * rng.random()) / trunks, size / 150) for trunk in range(trunks)]
    while tips:
        point, heading, radius = tips.pop()
        bend = 0.0
        for _ in range(rng.integers(22, 48)):
            bend = 0.75 * bend + rng.normal(0, 0.045)
            heading += bend + 0.035 * np.sin(np.arctan2(*(point - cord)[::-1]) - heading) * (point is not cord)
            start, step = point, size / 300 * np.array([np.cos(heading), np.sin(heading)])
            point = start + step
            left, top = np.maximum(np.minimum(start, point) - radius - 2, 0).astype(int)
            right, bottom = np.maximum(np.maximum(start, point) + radius + 3, 0).astype(int)
            x, y = columns[:, left:right] - start[0], rows[top:bottom] - start[1]
            along = np.clip((x * step[0] + y * step[1]) / (step @ step), 0, 1)
            distance = np.hypot(x - along * step[0], y - along * step[1])
            profile = np.sqrt(np.clip(1 - (distance / (radius + 0.7)) ** 2, 0, 1)) * min(1, 0.35 + radius * 150 / size)
            np.maximum(opacity[top:bottom, left:right], profile, out=opacity[top:bottom, left:right])
        if radius > size / 520:
            side = rng.choice((-1, 1))
            tips.append((point, heading + side * rng.uniform(0.1, 0.4), radius * rng.uniform(0.7, 0.85)))
            tips.append((point, heading - side * rng.uniform(0.5, 1.1), radius * rng.uniform(0.4, 0.65)))
    return ndimage.gaussian_filter(opacity, 0.7)


def placenta(size: int = 1000, seed: int = 0) -> np.ndarray:
    """A (size, size, 3) uint8 RGB picture of mottled tissue under veins and arteries."""
    rng = np.random.default_rng(seed)
    lobes = _clouds(rng, size, size / 35)
    mottle = 0.035 * _clouds(rng, size, size / 130) + 0.02 * _clouds(rng, size, size / 450)
    picture = (np.array([176, 126, 128]) + lobes[..., None] * np.array([8, 11, 8])) * (1 + mottle[..., None])
    for colour, trunks in (((168, 62, 68), 7), ((92, 48, 92), 7)):
        opacity = 0.85 * _vessel_tree(rng, size, trunks)[..., None]
        picture += opacity * (np.array(colour) - picture)
    return picture.clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class PhantomVideo:
    """Frames of (size, size, 3) uint8 RGB, each rendered when it is asked for."""

    picture: np.ndarray
    poses: np.ndarray  # (frames, 3, 3): the truth, from frame pixels to `picture`
    mask: np.ndarray  # the field of view
    shading: np.ndarray  # vignette and fibre grain, which move with the camera
    seed: int

    def __len__(self) -> int:
        return len(self.poses)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> np.ndarray:
        index = range(len(self))[index]
        points = transform(self.poses[index], np.argwhere(self.mask)[:, ::-1]).T[::-1]
        channels = np.moveaxis(self.picture, -1, 0)
        seen = np.stack([ndimage.map_coordinates(c, points, np.float32, order=1, mode="mirror") for c in channels], -1)
        exposure = 1 + 0.1 * np.sin(index / 11)
        noise = 2.5 * np.random.default_rng([self.seed, index]).standard_normal(seen.shape, np.float32)
        frame = np.zeros((*self.mask.shape, 3), np.uint8)
        frame[self.mask] = (seen * (exposure * self.shading[self.mask, None]) + noise).clip(0, 255)
        return frame

    def errors(self, poses: np.ndarray) -> np.ndarray:
        """Each frame's error in its own pixels, after the one homography that best fits `poses` to the truth.

        `poses` are those of a `MosaicMap`. A frame that was not placed gets NaN.
        """
        probes = len(self.mask) * np.array([[0.5, 0.5], [0.2, 0.5], [0.8, 0.5], [0.5, 0.2], [0.5, 0.8]])
        placed = np.isfinite(poses[:, 2, 2])
        x, y = transform(poses[placed], probes).reshape(-1, 2).T
        u, v = transform(self.poses[placed], probes).reshape(-1, 2).T
        one, zero = np.ones_like(x), np.zeros_like(x)
        rows = np.hstack([[x, y, one, zero, zero, zero, -u * x, -u * y], [zero, zero, zero, x, y, one, -v * x, -v * y]])
        fit = np.append(np.linalg.lstsq(rows.T, np.hstack([u, v]))[0], 1).reshape(3, 3)
        return np.linalg.norm(transform(np.linalg.inv(self.poses) @ fit @ poses, probes) - probes, axis=-1).mean(-1)


def phantom_video(
    frames: int = 150, size: int = 320, *, turns: float = 2.0, seed: int = 0, picture: np.ndarray | None = None
) -> PhantomVideo:
    """A spiral outwards over a `placenta`, or your own RGB `picture`, with roll, zoom, tilt, flicker and noise.

    Each turn lies half a view outside the last. Fifty frames for each turn squared are slow enough to follow.
    """
    if picture is None:
        picture = placenta(round(size / VIEW_WIDTH), seed)
    extent, centre = min(picture.shape[:2]), np.array(picture.shape[1::-1]) / 2
    middle = (size - 1) / 2
    poses = []
    for phase in turns * np.linspace(0, 1, frames) ** 0.6:
        angle = 2 * np.pi * phase
        x, y = centre + 0.5 * VIEW_WIDTH * extent * phase * np.array([np.cos(angle), np.sin(angle)])
        roll, zoom = 0.25 * np.sin(2.3 * phase), VIEW_WIDTH * extent / size * (1 + 0.07 * np.sin(4.1 * phase))
        cos, sin = zoom * np.cos(roll), zoom * np.sin(roll)
        tilt = np.eye(3)
        tilt[2, :2] = 0.04 / size * np.sin(phase * np.array([3.1, 4.7]))
        poses.append(np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]]) @ tilt @ scaling(1, -middle, -middle))
    radius = np.hypot(*(np.indices((size, size)) - middle)) / (VIEW_RADIUS * size)
    shading = (1.15 - 0.5 * radius**2) * (1 + 0.02 * _clouds(np.random.default_rng(seed + 1), size, 1))
    return PhantomVideo(picture, np.array(poses), radius < 1, shading.astype(np.float32), seed)
