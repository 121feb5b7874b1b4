"""The nodes that a registration of two volumes writes."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from medkernels.errors import InputError
from medkernels.mrml import images
from medkernels.mrml.nodes import LABEL_MAP, SCALAR_VOLUME, TRANSFORM, VECTOR_VOLUME, Outputs, plain_class, require
from medkernels.mrml.snapshots import Snapshot
from medkernels.mrml.transforms import Replaced, write_transform
from medkernels.progress import Progress
from medkernels.registration import RegistrationResult, Report
from medkernels.volume import Volume

# Centred on 1, which keeps the volume.
JACOBIAN_WINDOW = (0.5, 1.5)
DOUBTFUL_VOXELS = 3  # a likely error of this many voxels is drawn in full colour


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegistrationOutputs:
    """A node for each output that was asked for, and None for the others."""

    report: Report
    device: Any
    warnings: tuple[str, ...]
    checks: Any = None
    transform: Any = None
    warped: Any = None
    jacobian: Any = None
    inverse: Any = None
    displacement: Any = None
    labels: Any = None
    uncertainty: Any = None
    _run: Any = dataclasses.field(default=None, repr=False, compare=False)


class PairOutputs:
    """Computes the outputs that were asked for on any thread, and writes them on the main one, once or many times."""

    def __init__(self, asked: Any, fixedNode: Any, movingNode: Any, initial: Any, movingLabels: Any) -> None:
        require(fixedNode, "fixed volume", SCALAR_VOLUME)
        require(movingNode, "moving volume", SCALAR_VOLUME)
        kinds = {
            "transform": (TRANSFORM, "transform"),
            "warped": (plain_class(movingNode), "warped"),
            "jacobian": (SCALAR_VOLUME, "Jacobian"),
            "inverse": (TRANSFORM, "inverse transform"),
            "displacement": (VECTOR_VOLUME, "displacement"),
            "labels": (LABEL_MAP, "labels"),
            "uncertainty": (SCALAR_VOLUME, "likely error"),
        }
        self.outputs = Outputs(asked, kinds, f"{movingNode.GetName()} to {fixedNode.GetName()}", ())
        self.nodes = self.outputs.nodes
        transform, inverse = self.nodes.get("transform"), self.nodes.get("inverse")
        # A run that starts from the last result also stands in for whatever that started from.
        earlier = Replaced.by(initial, transform).moving if initial is not None else (transform,)
        self.replaced = Replaced((inverse,), earlier)
        self._labels = None
        if movingLabels is not None:
            require(movingLabels, "moving label map", LABEL_MAP)
            self.nodes.setdefault("labels", None)
            self._labels = Snapshot.of(movingLabels, "moving label map", ignoring=self.replaced.moving)
        elif "labels" in self.nodes:
            raise InputError("the labels output needs a moving label map")
        self._looks = {"warped": movingNode, "labels": movingLabels}
        self._isNew = True

    def compute(self, found: RegistrationResult, progress: Progress, skipped: Sequence[str] = ()) -> dict[str, Volume]:
        makers: dict[str, Any] = {
            "warped": lambda: found.warped,
            "jacobian": found.jacobian_determinant,
            "uncertainty": lambda: found.uncertainty(progress),
            "displacement": lambda: images.flip_vectors(found.displacement_field()),
            "labels": lambda: self._labels and found.warp_labels(self._labels.in_world(progress)),
        }
        volumes = {}
        for name, make in makers.items():
            if name in self.nodes and name not in skipped:
                progress(0.0, "Computing the outputs")
                volumes[name] = make()
        return volumes

    def write(self, found: RegistrationResult, volumes: dict[str, Volume]) -> Iterator[None]:
        """After the first time, how the nodes are displayed is the user's business."""
        for name in ("transform", "inverse"):
            if name in self.nodes:
                with self.outputs.writing(name) as node:
                    write_transform(node, found.transform, inverse=name == "inverse")
                yield
        for name, volume in volumes.items():
            model = self._looks.get(name)
            with self.outputs.writing(name) as node:
                window = self._window(name, volume) if self._isNew else None
                images.write_volume(node, volume, window, spatial=name == "displacement")
                if model is not None and (self._isNew or volume.is_vector):
                    images.copy_look(node, model)
            yield
        if self._isNew and "transform" in self.nodes:
            self.replaced.store(self.nodes["transform"], self.nodes.get("inverse"))
        self._isNew = False

    def _window(self, name: str, volume: Volume) -> tuple[float, float]:
        if name == "warped":
            return images.window_of(self._looks[name])
        if name == "uncertainty":
            return 0.0, DOUBTFUL_VOXELS * float(volume.spacing.prod() ** (1 / volume.ndim))
        return JACOBIAN_WINDOW if name == "jacobian" else images.sample_window(volume.array)
