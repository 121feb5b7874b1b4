"""The reference pairs, and harder pairs made from them with the truth kept."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medkernels import Volume


@dataclasses.dataclass(frozen=True)
class Case:
    """The truth is matching LPS points, or label maps."""

    fixed: Volume
    moving: Volume
    fixed_truth: np.ndarray | Volume
    moving_truth: np.ndarray | Volume

    @property
    def unit(self):
        return "Dice" if isinstance(self.fixed_truth, Volume) else "mm"

    def score(self, result):
        """The mean landmark error in millimetres, or the mean Dice of the labels that both images hold."""
        if self.unit == "Dice":
            a, b = self.fixed_truth.array, result.warp_labels(self.moving_truth).array
            labels = np.setdiff1d(np.intersect1d(a, self.moving_truth.array), 0)
            return np.mean([2 * np.sum((a == v) & (b == v)) / (np.sum(a == v) + np.sum(b == v)) for v in labels])
        return np.linalg.norm(result.transform.map_points(self.fixed_truth) - self.moving_truth, axis=1).mean()


def read(path):
    return Volume.from_sitk(sitk.ReadImage(str(path)))


@functools.cache
def load(folder: Path):
    sides = "fixed", "moving"
    if (folder / "fixed_points.csv").exists():
        truth = [np.loadtxt(folder / f"{side}_points.csv", delimiter=",", skiprows=1) for side in sides]
    else:
        truth = [read(folder / f"{side}_labels.nii.gz") for side in sides]
    return Case(*(read(folder / f"{side}.nii.gz") for side in sides), *truth)


def click(folder: Path):
    return [np.loadtxt(folder / f"{side}_click.csv", delimiter=",", skiprows=1) for side in ("fixed", "moving")]


def points_of(volume):
    return np.indices(volume.size, np.float32).T @ np.float32(volume.lps_from_index[:3, :3].T) + np.float32(
        volume.origin
    )


def indices_of(volume, points):
    return (points - volume.origin) @ np.linalg.inv(volume.lps_from_index[:3, :3]).T


def resampled(volume, points, outside=None):
    """Linear interpolation, as in ITK. With no `outside` value, the edges repeat."""
    index = indices_of(volume, points)
    values = ndimage.map_coordinates(volume.array, np.moveaxis(index[..., ::-1], -1, 0), np.float32, 1, "nearest")
    if outside is not None:
        values[((index < -0.5) | (index >= np.subtract(volume.size, 0.5))).any(axis=-1)] = outside
    return volume.with_array(values)


def large(data: Path):
    """A 20-slice CT series mirrored to 512x512x100, and deformed by a smooth field of up to 6 mm an axis."""
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(data / "ct" / "abdomen"))
    slab = sitk.GetArrayFromImage(sitk.ReadImage(files))
    source = Volume(np.concatenate([slab, slab[::-1], slab, slab[::-1], slab]), (0.977, 0.977, 2.0))

    def moved(p):
        return p + 6 * np.sin(p[..., [1, 2, 0]] * (2 * np.pi / 160)) * np.cos(p[..., [2, 0, 1]] * (2 * np.pi / 210))

    points = points_of(source)
    fixed = resampled(source, moved(points), -1024).array.astype(source.array.dtype)
    tissue, margin = fixed > -300, len(fixed) // 10
    tissue[:margin] = tissue[-margin:] = False
    landmarks = points[tissue][::5000].astype(np.float64)
    return Case(source.with_array(fixed), source, landmarks, moved(landmarks))


def swapped(case):
    return Case(case.moving, case.fixed, case.moving_truth, case.fixed_truth)


def displaced(case, degrees=(0, 0, 0), shift=(0, 0, 0)):
    """The moving image's header is turned about its origin, and shifted."""
    turn, old = Rotation.from_rotvec(degrees, degrees=True).as_matrix(), case.moving
    moving = Volume(old.array, old.spacing, old.origin + shift, turn @ old.direction)
    return Case(case.fixed, moving, case.fixed_truth, (case.moving_truth - old.origin) @ turn.T + moving.origin)


def turned(case, degrees):
    """The patient is turned within the moving image's field of view, which loses its corners."""
    turn, points = Rotation.from_rotvec(degrees, degrees=True).as_matrix(), points_of(case.moving)
    centre = points.mean(axis=(0, 1, 2), dtype=np.float64)
    moving = resampled(case.moving, (points - centre) @ turn + centre, case.moving.array.min())
    return _visible(Case(case.fixed, moving, case.fixed_truth, (case.moving_truth - centre) @ turn.T + centre))


def cropped(case, axis, fixed_part, moving_part):
    """Each image keeps one part (from, to) of an index axis, and the moving header says nothing of where."""

    def crop(volume, part):
        start, stop = (round(share * volume.size[axis]) for share in part)
        origin = volume.origin + start * volume.lps_from_index[:3, axis]
        return Volume(volume.array.take(range(start, stop), 2 - axis), volume.spacing, origin, volume.direction)

    case = Case(crop(case.fixed, fixed_part), crop(case.moving, moving_part), case.fixed_truth, case.moving_truth)
    return displaced(_visible(case), shift=(300, -200, 100))


def slid(case, shift):
    """In a sagittal liver series, all that is inside the body wall slides by `shift` millimetres more."""
    extent = case.moving.spacing * case.moving.size

    def motion(points):
        across = np.hypot(
            ((points[..., 0] / extent[0] - 0.52) / 0.37) ** 2, ((points[..., 2] / extent[2] - 1) / 0.9) ** 2
        )
        return np.clip((1.1 - across) / 0.2, 0, 1)[..., None] * shift

    points, truth = points_of(case.moving), case.moving_truth
    for _ in range(30):
        truth = (truth + case.moving_truth + motion(truth)) / 2
    inside = np.linalg.norm(motion(truth) - shift, axis=1) < 1e-6
    moving = resampled(case.moving, points - motion(points))
    return Case(case.fixed, moving, case.fixed_truth[inside], truth[inside])


def without_dome(case):
    """Only the body wall and the vessels are left to go by."""
    return cropped(cropped(case, 1, (0.35, 0.7), (0.35, 0.7)), 2, (0, 0.7), (0, 0.7))


def strip(case, seed):
    """A noisy band of 30 to 50% of a liver's height, below the dome. Odd seeds swap the images."""
    rng = np.random.default_rng(seed)
    start = rng.uniform(0.25, 0.42)
    band, slices = (start, start + rng.uniform(0.3, 0.5)), (rng.uniform(0, 0.15), rng.uniform(0.7, 1))
    case = noisy(cropped(cropped(case, 1, band, band), 2, slices, slices), rng.uniform(0, 6))
    return swapped(case) if seed % 2 else case


def recoloured(case, function):
    return dataclasses.replace(case, moving=case.moving.with_array(function(case.moving.array.astype(np.float32))))


def noisy(case, deviation):
    rng = np.random.default_rng(0)
    images = (v.with_array(rng.normal(v.array, deviation).astype(np.float32)) for v in (case.fixed, case.moving))
    return Case(*images, case.fixed_truth, case.moving_truth)


def z_scored(values):
    return (values - values.mean()) / values.std()


def with_metal(values):
    depth, height, width = values.shape
    values[depth // 3 : depth // 2, height // 2 : height * 6 // 10, width // 8 : width // 4] = 30000
    return values


def with_padding(values):
    y, x = (np.linspace(-1, 1, n) for n in values.shape[1:])
    return np.where(np.hypot(y[:, None], x) > 1, np.float32(-3024), values)


def with_shading(values):
    return values * np.linspace(0.6, 1.4, values.shape[1], dtype=np.float32)[:, None]


def intruded(case, role, kind, centre):
    """One image gains something at an LPS point. Returns the case, and that thing's mask on the image's grid."""
    image = getattr(case, role)
    offsets = (np.indices(image.size).T * image.spacing) - (centre - image.origin) @ image.direction
    x, y = offsets[..., 0], offsets[..., 1]
    radius, width = np.linalg.norm(offsets, axis=-1), np.sort(image.spacing * image.size)[-2:].mean()
    depth, brightness = {
        "resection": (0.08 * width - radius, 0.05),
        "mass": (0.07 * width - radius, 0.8),
        "marker": (0.025 * width - radius, 1.2),
        "tear": (np.minimum(0.02 * width - abs(x + 0.3 * y), 0.2 * width - abs(y)), 0),
        "table": (0.015 * width - abs(y), 0.8),
    }[kind]
    low, high = np.percentile(image.array, [2, 99.8])
    values = low + (high - low) * np.random.default_rng(0).normal(brightness, 0.012, image.shape)
    share = np.clip(0.5 + depth / image.spacing.min() / 1.5, 0, 1)
    changed = image.with_array(np.float32(image.array + share * (values - image.array)))
    return dataclasses.replace(case, **{role: changed}), image.with_array(depth > 0)


def respaced(case, fixed_factors, moving_factors):
    """Each image on a grid whose spacing is so many times its own, along each axis."""

    def respace(volume, factors):
        size = np.rint(np.divide(volume.size, factors)).astype(int)
        ratio = volume.size / size
        blurred = ndimage.gaussian_filter(np.float32(volume.array), np.sqrt((ratio[::-1] ** 2 - 1).clip(0)) / 2.5)
        array = ndimage.zoom(blurred, 1 / ratio[::-1], order=1, mode="nearest", grid_mode=True)
        origin = volume.origin + volume.direction @ (volume.spacing * (ratio - 1) / 2)
        return Volume(array, volume.spacing * ratio, origin, volume.direction)

    return dataclasses.replace(
        case, fixed=respace(case.fixed, fixed_factors), moving=respace(case.moving, moving_factors)
    )


def _visible(case):
    keep = np.ones(len(case.fixed_truth), bool)
    for volume, points in (case.fixed, case.fixed_truth), (case.moving, case.moving_truth):
        index = indices_of(volume, points)
        keep &= ((index >= 1) & (index <= np.subtract(volume.size, 2))).all(axis=1)
    return Case(case.fixed, case.moving, case.fixed_truth[keep], case.moving_truth[keep])


# Each is a reference pair, what is done to it, and the landmark error in millimetres that counts as a pass,
# which is about an eighth over what it measures.
HARDER = {
    "liver, reversed": ("liver18_3_10", swapped, 2.3),
    "liver, sliding 22 mm": ("liver19_1_6", lambda c: slid(c, (-3, -17, 0)), 1.6),
    "liver, sliding 25 mm back": ("liver19_1_9", lambda c: slid(c, (6, 28, 0)), 1.6),
    "liver, sliding 25 mm, reversed": ("liver19_1_9", lambda c: swapped(slid(c, (-4, -20, 0))), 1.55),
    "liver, sliding 32 mm": ("liver19_1_6", lambda c: slid(c, (-4, -27, 0)), 1.6),
    "liver, sliding 32 mm in all": ("liver18_3_10", lambda c: slid(c, (0, -10, 0)), 2.5),
    "liver, header off by 30 degrees": ("liver18_3_10", lambda c: displaced(c, (17, -17, 18)), 2.35),
    "liver, turned 30 degrees": ("liver19_1_6", lambda c: turned(c, (0, 0, 30)), 1.75),
    "liver, half overlap": ("liver19_1_6", lambda c: cropped(c, 1, (0, 0.8), (0.4, 1)), 1.75),
    "liver, five slices": ("liver19_1_6", lambda c: cropped(c, 2, (0.4, 0.6), (0.4, 0.6)), 1.55),
    "liver, sliding, no dome": ("liver18_3_10", without_dome, 2.25),
    "liver, sliding, no dome, reversed": ("liver18_3_10", lambda c: swapped(without_dome(c)), 2.15),
    "liver, sliding, no dome, noisy": ("liver18_3_10", lambda c: noisy(swapped(without_dome(c)), 6), 2.3),
    "liver, inverted": ("liver18_3_10", lambda c: recoloured(c, np.negative), 2.35),
    "liver, shaded": ("liver18_3_10", lambda c: recoloured(c, with_shading), 2.5),
    "lung, a metre away": ("lung", lambda c: displaced(c, shift=(600, -600, 500)), 1.5),
    "lung, header off by 45 degrees": ("lung", lambda c: displaced(c, (30, 30, -15)), 1.5),
    "lung, turned 30 degrees": ("lung", lambda c: turned(c, (20, 0, 22)), 1.5),
    "lung, half overlap": ("lung", lambda c: cropped(c, 2, (0, 0.7), (0.35, 1)), 1.85),
    "lung, part within whole": ("lung", lambda c: cropped(c, 2, (0.55, 0.85), (0, 1)), 1.15),
    "lung, whole around part": ("lung", lambda c: cropped(c, 2, (0, 1), (0.25, 0.55)), 1.95),
    "lung, z-scored": ("lung", lambda c: recoloured(c, z_scored), 1.5),
    "lung, metal": ("lung", lambda c: recoloured(c, with_metal), 1.5),
    "lung, padded": ("lung", lambda c: recoloured(c, with_padding), 1.5),
    "T1 to T2, turned 30 degrees": ("t1_t2", lambda c: turned(c, (10, 0, 28)), 0.9),
    "T1 to T2, half overlap": ("t1_t2", lambda c: cropped(c, 1, (0, 0.7), (0.35, 1)), 0.8),
}


def harder(data: Path, name):
    source, change, _ = HARDER[name]
    return change(load(data / "registration" / source))
