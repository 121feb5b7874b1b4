"""Spreads the drawing of the views over turns of the event loop.

Slicer redraws a view in the middle of a run of changes whenever a sixtieth of a second has passed, and then all views
in one go. It also sets up all the views of a new layout at once. With slow graphics each of these stalls the window.
"""

import collections
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import qt
import slicer

# Long enough for the next of a task's steps to come first, even if the worker takes Python's lock in between.
IDLE_MS = 12
RELEASE_MS = 2

_held: collections.OrderedDict[str, Any] = collections.OrderedDict()
_veiled: collections.deque[Any] = collections.deque()


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Keep the views from redrawing until the event loop is idle. They then catch up one at a time."""
    if (manager := slicer.app.layoutManager()) is not None:
        views = {name: manager.sliceWidget(name).sliceView() for name in manager.sliceViewNames()}
        views |= {f"3D {index}": manager.threeDWidget(index).threeDView() for index in range(manager.threeDViewCount)}
        for name, view in views.items():
            if name not in _held and view.isVisible():
                view.pauseRender()
                _held[name] = view
    try:
        yield
    finally:
        _timer().start(IDLE_MS)


def veil(view: Any) -> None:
    """Leave a view's place empty until `unveil_one`, or until the event loop is idle."""
    policy = view.sizePolicy
    policy.setRetainSizeWhenHidden(True)
    view.setSizePolicy(policy)
    view.hide()
    _veiled.append(view)
    _timer().start(IDLE_MS)


def unveil_one() -> bool:
    """Whether there was one."""
    if not _veiled:
        return False
    if view := _veiled.popleft():  # one that has been destroyed meanwhile is false
        view.show()
    return True


def _release_one() -> None:
    if not unveil_one() and _held and (view := _held.popitem(last=False)[1]):
        view.resumeRender()
    if _held or _veiled:
        _timer().start(RELEASE_MS)


@functools.cache
def _timer() -> Any:
    timer = qt.QTimer(slicer.app)
    timer.setSingleShot(True)
    timer.timeout.connect(_release_one)
    return timer
