"""Spreads the redrawing of the slice views over turns of the event loop.

Slicer redraws a view in the middle of a run of changes whenever a sixtieth of a second has passed, and then all views
in one go. With slow graphics either stalls the window.
"""

import collections
import functools
from typing import Any

import qt
import slicer

# Long enough for the next of a task's steps to come first, and hold the views again.
RELEASE_MS = 2

_held: collections.OrderedDict[str, Any] = collections.OrderedDict()


def hold() -> None:
    """Keep the views from redrawing until the event loop is idle. They then catch up one at a time."""
    if (manager := slicer.app.layoutManager()) is None:
        return
    for name in manager.sliceViewNames():
        if name not in _held and (view := manager.sliceWidget(name).sliceView()).isVisible():
            view.pauseRender()
            _held[name] = view
    _timer().start(RELEASE_MS)


def _release_one() -> None:
    # A view that has been destroyed meanwhile is false.
    if _held and (view := _held.popitem(last=False)[1]):
        view.resumeRender()
    if _held:
        _timer().start(RELEASE_MS)


@functools.cache
def _timer() -> Any:
    timer = qt.QTimer(slicer.app)
    timer.setSingleShot(True)
    timer.timeout.connect(_release_one)
    return timer
