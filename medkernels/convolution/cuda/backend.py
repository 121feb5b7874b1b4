"""Normalized convolution on the GPU: what stays resident, and how a volume goes through in slabs."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from medkernels.convolution import fill
from medkernels.convolution import samples as host
from medkernels.convolution.backend import Box, Fitted
from medkernels.convolution.cpu.fill import HostPyramid
from medkernels.convolution.cuda.direct import DirectFilter
from medkernels.convolution.cuda.fill import BYTES_PER_VOXEL, CudaPyramid
from medkernels.convolution.cuda.samples import c_type, module_for
from medkernels.convolution.cuda.separable import SeparableFilter
from medkernels.convolution.cuda.slab import Slab
from medkernels.convolution.cuda.structs import SURVEY
from medkernels.convolution.cuda.volume import VolumeFilter, tile_for
from medkernels.convolution.cuda.workspace import CudaWorkspace
from medkernels.convolution.inputs import is_on_gpu
from medkernels.convolution.plan import Direct, Grid, Plan
from medkernels.convolution.samples import Samples
from medkernels.device import CudaDevice, DeviceArray, Stream
from medkernels.progress import Progress

# Shares of the free memory: an input may stay on the GPU if it takes no more than the first, and a slab takes the
# second at most. The rest is for the display and other jobs.
RESIDENT_SHARE = 0.25
SLAB_SHARE = 0.6
# Larger slabs are no faster.
MAX_SLAB_BYTES = 1 << 30
SURVEY_THREADS = 256

Filter = DirectFilter | SeparableFilter | VolumeFilter


def filter_for(stream: Stream, plan: Plan, samples: Samples, box: Box) -> Filter:
    """The fastest kernels that can carry out a plan."""
    kind = DirectFilter if isinstance(plan.sums, Direct) else VolumeFilter if tile_for(plan) else SeparableFilter
    return kind(stream, plan, samples, box)


class CudaBackend:
    def __init__(self, device: CudaDevice) -> None:
        self._stream = device.stream()
        self._last_filter: tuple[object, Filter] | None = None

    def keep(self, array: Any) -> Any:
        shape = (1, *array.shape)[-3:]
        with self._stream as stream:
            if is_on_gpu(array):
                borrowed = stream.borrow(array)
                c_type(borrowed.dtype)
                return borrowed.reshape(shape)
            if array.dtype.itemsize > 8:
                array = array.astype(np.float64)
            array = array.reshape(shape)
            return stream.upload(array) if array.nbytes <= RESIDENT_SHARE * stream.free_memory() else array

    def survey(self, signal: Any, certainty: Any | None) -> Samples:
        if _is_resident(signal, certainty) and (samples := self._survey_resident(signal, certainty)):
            return samples
        surveyed = host.survey(self._on_host(signal), self._on_host(certainty))
        return replace(surveyed, signal=signal, certainty=certainty)

    def fill(self, samples: Samples, grid: Grid, slice_by_slice: bool, progress: Progress) -> Samples:
        with self._stream as stream:
            fits = BYTES_PER_VOXEL * samples.signal.size <= SLAB_SHARE * stream.free_memory()
            if fits and _is_resident(samples.signal, samples.certainty):
                return fill.filled(CudaPyramid(stream, samples), samples, grid, slice_by_slice, progress)
        samples = replace(samples, signal=self._on_host(samples.signal), certainty=self._on_host(samples.certainty))
        samples = fill.filled(HostPyramid(), samples, grid, slice_by_slice, progress)
        return replace(samples, signal=self.keep(samples.signal), certainty=self.keep(samples.certainty))

    def workspace(self) -> CudaWorkspace:
        return CudaWorkspace(self._stream)

    def fit(self, samples: Samples, plan: Plan, box: Box, on_device: bool, progress: Progress) -> Fitted:
        progress(0.0, "Filtering")
        with self._stream as stream:
            kernels = self._filter(samples, plan, box)
            shapes = {name: (*map(len, box), count) for name, count in plan.components.items()}
            allocate: Any = stream.empty if on_device else np.empty
            arrays = {name: allocate(shape, np.float32) for name, shape in shapes.items()}
            staged = 0 if on_device else sum(4 * math.prod(shape[1:]) for shape in shapes.values())
            depth = min(self._slab_depth(samples, plan, box, kernels.scratch_per_slice + staged), kernels.max_slices)
            has_empty = stream.zeros(1, np.int32)
            for first in range(0, len(box[0]), depth):
                if first:
                    stream.synchronize()  # so that progress is true, and Cancel leaves nothing queued
                    progress(first / len(box[0]), "Filtering")
                parts = {name: array[first : first + depth] for name, array in arrays.items()}
                self._fit_slab(kernels, samples, plan, (box[0][first : first + depth], *box[1:]), parts, has_empty)
        return Fitted(arrays, lambda: bool(self._on_host(has_empty)[0]))

    def _fit_slab(
        self, kernels: Filter, samples: Samples, plan: Plan, box: Box, parts: dict[str, Any], has_empty: DeviceArray
    ) -> None:
        staged = {name: self._stream.empty(part.shape) for name, part in parts.items() if isinstance(part, np.ndarray)}
        kernels.enqueue(Slab(*self._within_reach(samples, plan, box), parts | staged, has_empty))
        for name, output in staged.items():
            self._stream.download(output, out=parts[name])

    def _filter(self, samples: Samples, plan: Plan, box: Box) -> Filter:
        """Setting up takes as long as a small filter runs, so the last one is kept."""
        key = plan, box, samples.signal.dtype.str, None if samples.certainty is None else samples.certainty.dtype.str
        if self._last_filter is None or self._last_filter[0] != key:
            self._last_filter = key, filter_for(self._stream, plan, samples, box)
        return self._last_filter[1]

    def _within_reach(self, samples: Samples, plan: Plan, box: Box) -> tuple[Samples, Box]:
        """The slices that a box needs, on the GPU, and where the box lies in them."""
        if _is_resident(samples.signal, samples.certainty):
            return samples, box
        start = max(box[0].start - plan.radii[0], 0)

        def part(array: Any) -> Any:
            slices = None if array is None else array[start : box[0].stop + plan.radii[0]]
            return self._stream.upload(slices) if isinstance(slices, np.ndarray) else slices

        samples = replace(samples, signal=part(samples.signal), certainty=part(samples.certainty))
        return samples, (range(box[0].start - start, box[0].stop - start), *box[1:])

    def _slab_depth(self, samples: Samples, plan: Plan, box: Box, bytes_per_slice: int) -> int:
        """Slices to a slab, evened out. If even one does not fit, its allocation says so."""
        sent = sum(array[0].nbytes for array in (samples.signal, samples.certainty) if isinstance(array, np.ndarray))
        if not bytes_per_slice + sent:
            return len(box[0])
        room = min(SLAB_SHARE * self._stream.free_memory() - 2 * plan.radii[0] * sent, MAX_SLAB_BYTES)
        slabs = -(-len(box[0]) // max(1, int(room // (bytes_per_slice + sent))))
        return -(-len(box[0]) // slabs)

    def _survey_resident(self, signal: DeviceArray, certainty: DeviceArray | None) -> Samples | None:
        """None where the host has to look closer: to word an error, or to find a few trusted voxels."""
        probes = min(host.PROBES, signal.size)
        with self._stream as stream:
            kernel = module_for(stream, "survey.cu", signal, certainty, SURVEY)["survey"]
            on_gpu = stream.zeros(1, SURVEY.dtype)
            busy = min(8 * stream.device.limits.multiprocessors, signal.size // (8 * SURVEY_THREADS))
            blocks = max(-(-probes // SURVEY_THREADS), busy)
            settings = signal.size, host.probe_step(signal.size), probes, host.CERTAINTY_SLACK, host.MASK_LEVEL
            stream.launch(kernel, blocks, SURVEY_THREADS, signal, certainty, *settings, on_gpu)
            report = stream.download(on_gpu)[0]
        scale = 1 / host.MASK_LEVEL if report["outside"] else 1.0
        values, weights = host.trusted(report["values"][:probes], report["certainties"][:probes], scale)
        if (report["outside"] and report["not_mask"]) or len(values) < host.MIN_TRUSTED_PROBES:
            return None
        return host.summarised(signal, certainty, scale, values, weights)

    def _on_host(self, array: Any) -> Any:
        with self._stream as stream:
            return stream.download(array) if isinstance(array, DeviceArray) else array


def _is_resident(*arrays: Any) -> bool:
    return not any(isinstance(array, np.ndarray) for array in arrays)
