"""Finds large local motion, such as a liver sliding along the ribs, by trying every shift of every block.

Blocks are compared by self-similarity descriptors (Heinrich et al. 2013), which hold between modalities. Choosing the
shifts alternates with smoothing them under a tightening coupling (Steinbruecker et al. 2009).
"""

from __future__ import annotations

import itertools

import numpy as np

from medkernels.registration import splines
from medkernels.registration.backend import BLOCK, Array, Backend, BlockKernels, filtered
from medkernels.registration.images import Image
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.pyramid import Layer, Level

WIDTH, FLAT_WIDTH = 48, 96  # voxels across the finest level that is worth searching
REACH = 0.2  # of the image's width
NEIGHBOUR_WEIGHT = 0.7  # a block is too small to be recognised without the blocks around it
COUPLINGS = (0.2, 0.6, 2, 6, 20, 60)  # bits for each squared voxel between a shift and its neighbours'
SMOOTHING = 0.6  # blocks
MAX_REACH = 9
_UNUSED = np.uint64(1 << 63)
_NEIGHBOURS = [sign * axis for axis in np.eye(3, dtype=int) for sign in (-1, 1)]
_PAIRS = np.array([(a, b) for a, b in itertools.combinations(_NEIGHBOURS, 2) if a @ b == 0])


def suits(level: Level, fixed: Image) -> bool:
    """Whether a level is small enough to search."""
    return fixed.width_mm / level.resolution_mm <= (FLAT_WIDTH if fixed.is_flat else WIDTH)


def propose(backend: Backend, layer: Layer, moving: np.ndarray, used: np.ndarray, lattice: Lattice) -> Array:
    """Coefficients for `lattice`. `moving` is already on the fixed `layer`'s grid, of which `used` voxels count."""
    kernels: BlockKernels = backend.kernels("blocks")
    fixed = backend.download(layer.values)
    steps = np.round(REACH * lattice.fixed.width_mm / layer.spacing[::-1]).astype(int)
    reach = tuple(int(min(r, MAX_REACH, n // 3)) for r, n in zip(steps, used.shape, strict=True))
    spare = [(0, -n % BLOCK) for n in used.shape]
    first = np.pad(np.where(used, _descriptors(kernels, fixed), _UNUSED), spare, constant_values=_UNUSED)
    second = np.pad(
        _descriptors(kernels, moving), [(r, r + e) for r, (_, e) in zip(reach, spare, strict=True)], mode="edge"
    )
    costs = kernels.costs(first, second, reach)
    blocks = costs.shape[:3]
    costs = filtered(backend, costs, [splines.convolving(n, (1, NEIGHBOUR_WEIGHT)) for n in blocks])
    priors = np.zeros((*blocks, 4), np.float32)
    along_z, along_y, along_x = (splines.dense(splines.blurring(n, SMOOTHING), n) for n in blocks)
    for coupling in COUPLINGS:
        priors[..., 3] = coupling
        best = np.unravel_index(kernels.best_shifts(costs, reach, priors), [2 * r + 1 for r in reach])
        shifts = along_y @ (np.array(best[::-1], np.float32) @ along_x.T)
        priors[..., :3] = (along_z @ shifts.swapaxes(1, 2)).transpose(2, 1, 3, 0) - np.array(reach[::-1])
    priors *= (*layer.spacing, 0)
    sides = zip(lattice.size, lattice.spacing / layer.spacing, layer.size, blocks[::-1], strict=True)
    bands = [
        splines.interpolating(((np.arange(nodes) - (nodes - 1) / 2) * step + voxels / 2) / BLOCK - 0.5, count)
        for nodes, step, voxels, count in sides
    ]
    return filtered(backend, backend.upload(priors), bands[::-1])


def _descriptors(kernels: BlockKernels, image: np.ndarray) -> np.ndarray:
    padded = np.pad(image, 2, mode="edge")
    return kernels.describe(padded, (_PAIRS @ padded.strides // padded.itemsize).astype(np.int32))
