"""One run of a module, split so that its long part can leave the main thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from medkernels.progress import Progress, silent


class Task(ABC):
    """The constructor reads MRML, `work` computes, and `finish` writes MRML and sets `result`.

    Only `work` may run on another thread. Since it writes no output, a failed or cancelled run changes none.
    """

    drawing_share = 0.1
    """The part of its time that a background run may lose to showing its progress."""

    def __init__(self, nodes: Iterable[Any] = ()) -> None:
        self.nodes = [node for node in nodes if node is not None]
        """Deleting one of these ends the run."""
        self.on_main: Callable[[Callable[[], Any]], Any] = lambda call: call()
        """How `work` reads MRML that is too large to take at the start. A background runner replaces it."""
        self.result: Any = None

    @abstractmethod
    def work(self, progress: Progress) -> None:
        """Compute, calling `progress` often."""

    def is_behind(self) -> bool:
        """Whether input will be lost unless the work gets time now."""
        return False

    def finish(self) -> Iterator[None]:
        """Write the outputs, yielding wherever the window may be redrawn."""
        return iter(())

    def run(self, progress: Progress | None = None) -> Any:
        """Do it all on this thread."""
        self.work(progress or silent)
        for _ in self.finish():
            pass
        return self.result


class Call(Task):
    """A task whose result is that of `function(progress)`."""

    def __init__(self, function: Callable[[Progress], Any], nodes: Iterable[Any] = ()) -> None:
        super().__init__(nodes)
        self._function = function

    def work(self, progress: Progress) -> None:
        self.result = self._function(progress)
