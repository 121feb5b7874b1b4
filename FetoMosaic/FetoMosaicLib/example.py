"""Generated video of a scope that spirals over a placenta."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import slicer

from FetoMosaicLib.plane import Plane
from medkernels.mrml import sequences
from medkernels.mrml.nodes import SEQUENCE, add_node
from medkernels.mrml.task import Task
from medkernels.progress import Progress

FRAMES_PER_SECOND = 25


class Example(NamedTuple):
    """A sequence node, and the `PhantomVideo` that knows where each of its frames truly lies."""

    sequence: Any
    truth: Any


class ExampleTask(Task):
    """`options` are those of `phantom_video`."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = options

    def work(self, progress: Progress) -> None:
        from medkernels.mosaic.phantom import phantom_video

        progress(0.0, "Generating the example")
        self._video = phantom_video(**self._options)
        self._frames = []
        for frame in self._video:
            self._frames.append(frame)
            progress(len(self._frames) / len(self._video), "Generating the example")

    def finish(self) -> Iterator[None]:
        sequence = add_node(SEQUENCE, "Fetoscopy")
        items = ((f"{n / FRAMES_PER_SECOND:g}", _frameNode(frame)) for n, frame in enumerate(self._frames))
        yield from sequences.write_sequence(sequence, sequences.Index("time", "s"), items)
        sequences.play_together(sequence).SetPlaybackRateFps(FRAMES_PER_SECOND)
        self.result = Example(sequence, self._video)


def _frameNode(frame: Any) -> Any:
    node = slicer.vtkMRMLVectorVolumeNode()
    Plane().writePicture(node, frame)
    return node
