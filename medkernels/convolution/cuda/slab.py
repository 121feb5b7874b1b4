"""What the filters share: the slab that they work on, and the settings of `fit.cuh`."""

from dataclasses import dataclass
from typing import Any

from medkernels.convolution.backend import Box
from medkernels.convolution.cuda.structs import LAYOUT, OUTPUT_ARRAYS
from medkernels.convolution.plan import DROPPED_SHARE, EASING, MIN_PIVOT, MIN_PIVOT_SHARE, Plan
from medkernels.convolution.result import OUTPUTS
from medkernels.convolution.samples import Samples
from medkernels.device import DeviceArray, Stream

# The most that a block takes where the card offers more, which would leave a multiprocessor too few blocks.
SHARED_BYTES = 64 << 10
# Of a multiprocessor and of a thread, on every card since Pascal.
REGISTERS, MAX_REGISTERS = 64 << 10, 256
# A slab is kept to about this long on an H200, so that progress shows and Cancel acts.
SLAB_MS = 20


@dataclass(frozen=True)
class Slab:
    """Samples on the device, the box to compute in them, and the arrays for its outputs."""

    samples: Samples
    box: Box
    outputs: dict[str, DeviceArray]
    has_empty: DeviceArray

    def arguments(self) -> tuple[Any, Any]:
        """The kernels' `Outputs` and `Layout`."""
        samples, (depth, height, width), (z, y, x) = self.samples, self.samples.signal.shape, self.box
        pointers = {name: self.outputs[name].pointer if name in self.outputs else 0 for name in OUTPUTS}
        return OUTPUT_ARRAYS(**pointers, has_empty=self.has_empty.pointer), LAYOUT(
            offset=samples.offset,
            scale=samples.scale,
            spread_squared=samples.spread**2,
            easing=EASING / samples.top,
            width=width,
            height=height,
            depth=depth,
            box_x=x.start,
            box_y=y.start,
            box_z=z.start,
            box_width=len(x),
            box_height=len(y),
            box_depth=len(z),
        )


def shared_bytes(stream: Stream) -> int:
    return min(SHARED_BYTES, stream.device.limits.shared_per_block)


def fit_defines(plan: Plan) -> dict[str, Any]:
    return {
        "COUNT": plan.count,
        "ORDER": plan.order,
        "DIMS": plan.dims,
        "AXES": len(plan.maps.get("gradient", "xyz")),
        "KEEP_TRUSTED": plan.keep_trusted,
        "MIN_PIVOT": MIN_PIVOT,
        "MIN_PIVOT_SHARE": MIN_PIVOT_SHARE,
        "DROPPED_SHARE": DROPPED_SHARE,
        **{f"WANTS_{name.upper()}": name in plan.components for name in OUTPUTS},
    }
