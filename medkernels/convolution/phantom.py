"""A generated CT of an abdomen, with noise and damage, whose true values and gradient are known."""

from dataclasses import dataclass

import numpy as np

from medkernels.volume import Volume

AIR_HU, METAL_HU = -1000.0, 3000.0
# Edges rise over a few voxels, as a scanner's do.
EDGE_VOXELS = 1.6

# Ellipsoids that add to one another: centre and half-axes in half-widths of the image (x, y, z), and HU.
ANATOMY = (
    ((0.0, 0.0, 0.0), (0.90, 0.70, 9.0), 900),  # fat
    ((0.0, 0.01, 0.0), (0.80, 0.60, 8.0), 140),  # soft tissue
    ((-0.38, -0.12, 0.2), (0.33, 0.34, 1.3), 80),  # liver
    ((-0.42, -0.16, 0.0), (0.10, 0.09, 0.3), -70),  # lesion
    ((0.53, 0.04, 0.3), (0.14, 0.20, 0.9), 70),  # spleen
    ((0.25, -0.30, 0.1), (0.13, 0.09, 0.6), -500),  # stomach
    ((-0.33, 0.35, -0.2), (0.13, 0.11, 0.9), 170),  # kidneys
    ((0.33, 0.33, -0.1), (0.13, 0.11, 0.9), 170),
    ((0.08, 0.07, 0.0), (0.07, 0.07, 9.0), 260),  # aorta
    ((0.0, 0.32, 0.0), (0.14, 0.13, 9.0), 600),  # spine
    ((0.0, 0.32, 0.0), (0.09, 0.08, 9.0), -380),
)


@dataclass(frozen=True)
class Phantom:
    """`image` is `truth` with noise, and with garbage wherever `certainty` is 0. `gradient` is in HU a millimetre."""

    image: Volume
    certainty: Volume
    truth: Volume
    gradient: Volume


def make_phantom(
    size: tuple[int, ...] = (128, 128, 48), seed: int = 0, *, noise: float = 15.0, missing: float = 0.3
) -> Phantom:
    """A 2D or 3D phantom of `size` voxels (x first), 1 mm in plane and 1.5 mm between slices.

    A share `missing` of its voxels is lost at random, and a small implant saturates. `noise` is in HU.
    """
    rng, ndim, shape = np.random.default_rng(seed), len(size), size[::-1]
    spacing = np.array([1.0, 1.0, 1.5])[:ndim]
    half_mm = (np.array(size) * spacing / 2).astype(np.float32)
    axes = [(2 * index + 1) / side - 1 for index, side in zip(np.indices(shape, "f4", True)[::-1], size, strict=True)]
    truth, gradient = np.full(shape, AIR_HU, np.float32), np.zeros((ndim, *shape), np.float32)
    for centre, radii, step_hu in ANATOMY:
        scaled = [(axis - middle) / radius for axis, middle, radius in zip(axes, centre, radii, strict=False)]
        distance = np.sqrt(sum(axis**2 for axis in scaled) + 1e-12)
        sharpness = min(radii[0] * size[0], radii[1] * size[1]) / 2 / EDGE_VOXELS
        edge = np.tanh(sharpness * (1 - distance))
        truth += step_hu * (1 + edge) / 2
        slope = -step_hu / 2 * sharpness * (1 - edge**2) / distance
        for component, axis, radius, half in zip(gradient, scaled, radii, half_mm, strict=False):
            component += slope * (axis / (radius * half))

    image = truth + noise * rng.standard_normal(shape, np.float32)
    lost = rng.random(shape, np.float32) < missing
    implant = sum(
        ((axis - middle) * half) ** 2 for axis, middle, half in zip(axes, (-0.2, -0.05, 0), half_mm, strict=False)
    )
    metal = implant < (0.02 * size[0]) ** 2
    image[lost], image[metal] = AIR_HU, METAL_HU
    grid = Volume(image, spacing, -half_mm + spacing / 2)
    return Phantom(
        grid,
        grid.with_array((~(lost | metal)).astype(np.float32)),
        grid.with_array(truth),
        grid.with_array(np.stack(list(gradient), axis=-1), is_vector=True),
    )
