"""Runs a module's engine on tiny generated data while the user chooses inputs, so that Apply finds it compiled."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from medkernels.mrml.task import Call
from medkernels.progress import Progress
from medkernels.ui.runner import Runner

outcomes: dict[tuple[str, str], Exception | None] = {}
"""For each module and device that is done, its error if it had one."""


def start(module: str, device: str, on_change: Callable[[bool], None]) -> None:
    """Once a session for each module and device, in place of any other. `on_change` hears whether it is compiling."""
    key = module, device
    if key in outcomes or module not in _REHEARSALS or getattr(_runner().task, "key", None) == key:
        return
    from medkernels.device.activity import compiling

    def failed(error: Exception) -> None:
        outcomes[key] = error
        logging.info("The kernels were not compiled in advance: %r", error)  # Apply will name any cause that lasts

    stop()
    task: Any = Call(functools.partial(_REHEARSALS[module], device))
    task.key, task.on_change = key, on_change

    def ended() -> None:
        outcomes.setdefault(key, None)
        on_change(False)

    _runner().start(task, lambda result: None, failed, lambda *unused: on_change(compiling()), ended)


def stop() -> None:
    """Give way to real work, which goes on from the kernels that are ready."""
    task: Any = _runner().task
    if task is not None:
        _runner().cancel()
        task.on_change(False)


def is_idle() -> bool:
    return _runner().is_idle


@functools.cache
def _runner() -> Runner:
    return Runner()


def _filter(device: str, progress: Progress) -> None:
    from medkernels import normalized_convolution
    from medkernels.convolution.phantom import make_phantom

    phantom = make_phantom((32, 32, 16))
    for preset in ("repair", None, "denoise"):
        certainty = None if preset == "denoise" else phantom.certainty
        normalized_convolution(
            phantom.image, certainty, outputs=("value", "certainty"), preset=preset, device=device, progress=progress
        )


def _register(device: str, progress: Progress) -> None:
    from medkernels import registration
    from medkernels.registration.phantom import make_pair
    from medkernels.warp import Chain, warp

    # Like and unlike contrasts get different metrics.
    for same_contrast in (True, False):
        pair = make_pair((48, 48, 32), same_contrast=same_contrast)
        found = registration.register(pair.fixed, pair.moving, iterations=4, device=device, progress=progress)
        found.jacobian_determinant()
    with registration.Corrector(found) as corrector:
        corrector.correct(pair.fixed_points[:1], pair.moving_points[:1], progress)
    # For carrying and checking.
    chain = Chain.from_sitk(found.transform.to_sitk())
    warp(pair.moving, chain, pair.fixed, "linear", None, quiet=True)
    progress(1.0, "")
    chain.inverse().map(pair.moving_points)


def _mosaic(device: str, progress: Progress) -> None:
    from medkernels import Mosaicker
    from medkernels.mosaic.phantom import phantom_video

    mosaicker = Mosaicker(device=device)
    for frame in phantom_video(12, 192, turns=0.4):
        progress(0.0, "")
        mosaicker.add(frame)
    mosaicker.finish(progress=progress)


_REHEARSALS = {"UncertaintyNC": _filter, "NonRigidMIReg": _register, "FetoMosaic": _mosaic}
