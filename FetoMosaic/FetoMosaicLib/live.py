"""Mosaics a volume node that keeps changing."""

import collections
import threading
import time
from typing import Any

import numpy as np

from FetoMosaicLib.outputs import MosaicTask
from FetoMosaicLib.plane import copyFrame
from FetoMosaicLib.session import Session
from medkernels.errors import InputError
from medkernels.mrml import images, sequences
from medkernels.mrml.nodes import Outputs
from medkernels.progress import Progress

UPDATE_SECONDS = 1 / 30
WAIT_SECONDS = 0.02
RATE_SECONDS = 2.0


class Feed:
    """Holds only the newest frame of a node, so that under overload frames are dropped and the map never lags."""

    def __init__(self, volumeNode: Any) -> None:
        self.volumeNode = volumeNode
        self.dropped = 0
        self.isBusy = False
        """Whether a frame waits, or the worker has not yet come back for another."""
        self._startedAt = time.perf_counter()
        self._arrived = threading.Condition()
        self._newest: tuple[float, np.ndarray] | InputError | None = None
        self._lastChange: Any = None
        self._takenAt: collections.deque[float] = collections.deque(maxlen=1000)
        self._observer: int | None = None

    def open(self) -> None:
        """Take the node's present image, and each one that follows."""
        self.close()
        self._observer = self.volumeNode.AddObserver(self.volumeNode.ImageDataModifiedEvent, self._onImage)
        self._onImage()

    def close(self) -> None:
        if self._observer is not None:
            self.volumeNode.RemoveObserver(self._observer)
        self._observer = self._newest = None

    def take(self) -> tuple[float, np.ndarray] | None:
        """On the worker thread: the time and pixels of the newest frame, or None if none comes soon."""
        with self._arrived:
            self.isBusy = self._newest is not None
            self._arrived.wait_for(lambda: self._newest is not None, WAIT_SECONDS)
            newest, self._newest = self._newest, None
        if isinstance(newest, InputError):
            raise newest
        if newest is not None:
            self._takenAt.append(time.perf_counter())
        return newest

    def framesPerSecond(self) -> float:
        """How fast frames were taken lately."""
        now = time.perf_counter()
        recent = [moment for moment in tuple(self._takenAt) if now - moment < RATE_SECONDS]
        return (len(recent) - 1) / (now - recent[0]) if len(recent) > 1 else 0.0

    def _onImage(self, *unused: Any) -> None:
        image = self.volumeNode.GetImageData()
        # One new image can raise the event several times.
        if not images.has_voxels(image) or image.GetMTime() == self._lastChange:
            return
        self._lastChange = image.GetMTime()
        newest: tuple[float, np.ndarray] | InputError
        try:
            newest = time.perf_counter() - self._startedAt, copyFrame(self.volumeNode)
        except InputError as error:
            newest = error
        with self._arrived:
            self.dropped += self._newest is not None
            self._newest, self.isBusy = newest, True
            self._arrived.notify()


class LiveTask(MosaicTask):
    """Adds a feed's frames to a session until `pause`, and then writes the outputs. Another may carry on after it."""

    drawing_share = 1.0

    def __init__(self, feed: Feed, session: Session, outputs: Outputs) -> None:
        super().__init__(session, outputs, sequences.Index("time", "s"), feed.volumeNode)
        self.feed = feed
        self.isPausing = False

    def pause(self) -> None:
        self.isPausing = True

    def is_behind(self) -> bool:
        return self.feed.isBusy and not self.isPausing

    def work(self, progress: Progress) -> None:
        while not self.isPausing:
            progress(0.0, "")
            if (newest := self.feed.take()) is not None:
                self.session.add(newest[1], f"{newest[0]:.4f}")
            self.session.offerUpdate(UPDATE_SECONDS)
        self.conclude(progress)
