"""The unbiased average of several volumes."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from medkernels.errors import InputError
from medkernels.mrml import images
from medkernels.mrml.nodes import SCALAR_VOLUME, TRANSFORM, VECTOR_VOLUME, Outputs, add_node
from medkernels.mrml.records import names_of
from medkernels.mrml.snapshots import Snapshot
from medkernels.mrml.task import Task
from medkernels.mrml.transforms import write_transform
from medkernels.parameters import changed
from medkernels.progress import Progress, span
from medkernels.registration import RegistrationParameters

# Saved scenes hold these references: from a template to its transforms, and from each of those to its volume.
TRANSFORMS, SUBJECT = "MedKernels.Transforms", "MedKernels.Subject"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TemplateOutputs:
    """The average, and for each volume the transform to put it under."""

    template: Any
    transforms: list[Any]
    device: Any
    warnings: tuple[str, ...]


class TemplateTask(Task):
    """`NonRigidMIRegLogic.buildTemplate` describes the arguments."""

    def __init__(self, volumeNodes: Sequence[Any], *, output: Any = None, device: Any = "auto", **options: Any) -> None:
        if not isinstance(volumeNodes, list | tuple) or len(volumeNodes) < 2:
            raise InputError("a template needs a list of two volumes or more")
        self._volumes = list(volumeNodes)
        self._earlier = transformsOf(output)
        self._snapshots = [
            Snapshot.of(node, "volume", ignoring=(*self._earlier.values(),), vectors=True) for node in volumeNodes
        ]
        kinds = {"template": (templateClass(volumeNodes), "template")}
        self._outputs = Outputs({"template": output}, kinds, "Average", volumeNodes)
        self._device, self._options = device, options
        super().__init__([*volumeNodes, output, *self._earlier.values()])

    def work(self, progress: Progress) -> None:
        from medkernels.device import select_device
        from medkernels.workflows.template import build_template

        self._device = select_device(self._device)
        volumes = [snapshot.in_world(span(progress, 0, 0)) for snapshot in self._snapshots]
        self._found = build_template(volumes, device=self._device, progress=progress, **self._options)

    def finish(self) -> Iterator[None]:
        found, options = self._found, dict(self._options)
        asked = {name: options.pop(name, None) for name in ("preset", "rounds")}
        parameters = changed(RegistrationParameters.preset(asked["preset"] or "default"), options)
        self._outputs.describe(
            module="NonRigidMIReg",
            inputs=names_of(**{f"image {number}": node for number, node in enumerate(self._volumes, 1)}),
            settings={**asked, **vars(parameters)},
            device=self._device.name,
            report={"images": len(self._volumes)},
            warnings=found.warnings,
        )
        with self._outputs.writing("template") as template:
            images.write_volume(template, found.image, images.sample_window(found.image.array))
            images.copy_look(template, self._volumes[0])
            template.RemoveNodeReferenceIDs(TRANSFORMS)
        nodes = []
        for volume, transform in zip(self._volumes, found.transforms, strict=True):
            yield
            node = self._earlier.pop(volume, None) or add_node(TRANSFORM, f"{volume.GetName()} to {template.GetName()}")
            write_transform(node, transform)
            self._outputs.stamp(node)
            node.SetNodeReferenceID(SUBJECT, volume.GetID())
            template.AddNodeReferenceID(TRANSFORMS, node.GetID())
            nodes.append(node)
        self.result = TemplateOutputs(template=template, transforms=nodes, device=self._device, warnings=found.warnings)


def templateClass(volumeNodes: Sequence[Any]) -> str:
    return VECTOR_VOLUME if volumeNodes[0].IsA(VECTOR_VOLUME) else SCALAR_VOLUME


def transformsOf(template: Any) -> dict[Any, Any]:
    """For a template's node or None, the transform of each volume that went into it."""
    count = template.GetNumberOfNodeReferences(TRANSFORMS) if template is not None else 0
    nodes = filter(None, (template.GetNthNodeReference(TRANSFORMS, n) for n in range(count)))
    return {volume: node for node in nodes if (volume := node.GetNodeReference(SUBJECT)) is not None}
