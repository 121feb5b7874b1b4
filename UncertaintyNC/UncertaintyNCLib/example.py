"""A generated volume with noise and missing voxels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from medkernels.mrml.images import add_volume, sample_window
from medkernels.mrml.task import Task
from medkernels.progress import Progress


class Example(NamedTuple):
    """Volume nodes."""

    image: Any
    certainty: Any
    truth: Any


class ExampleTask(Task):
    def work(self, progress: Progress) -> None:
        from medkernels.convolution.phantom import make_phantom

        progress(0.0, "Generating the example")
        self._phantom = make_phantom()

    def finish(self) -> Iterator[None]:
        window = sample_window(self._phantom.truth.array)
        image = add_volume("Damaged", self._phantom.image, window)
        yield
        certainty = add_volume("Damaged certainty", self._phantom.certainty, (0.0, 1.0))
        yield
        self.result = Example(image, certainty, add_volume("Undamaged", self._phantom.truth, window))
