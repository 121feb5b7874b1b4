"""The line that names the device, and the prompt that installs what is missing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import slicer
from slicer.i18n import tr as _

from medkernels.errors import MedKernelsError
from medkernels.mrml.task import Call
from medkernels.ui import packages, requirements
from medkernels.ui.runner import Runner


class Machine(NamedTuple):
    """The device that a choice leads to, and the requirements that are not installed."""

    device: str
    missing_for_cpu: list[str]
    missing_for_gpu: list[str]


class DeviceLine:
    """Keeps a label and an Install button true. Looking for a GPU can take a second, so it has its own thread."""

    asked_for_gpu = False
    """Shared by the panels: whoever can work on the CPU is asked about the GPU's wheels only once a session."""

    def __init__(self, label: Any, install_button: Any, on_known: Callable[[], None]) -> None:
        self._on_known = on_known
        self._label = label
        self._install_button = install_button
        self._waiting: Callable[[], None] | None = None
        self.runner = Runner()
        self.machine: Machine | None = None
        install_button.visible = False

    def look(self, choice: str) -> None:
        """Find out what `choice` ("auto", "cuda" or "cpu") means on this machine."""
        self.machine = None
        self._label.text = _("Looking for a GPU...")
        self.runner.start(
            Call(lambda progress: _probe(choice)),
            self._show,
            lambda error: self._show(Machine(str(error), requirements.missing_for_cpu(), [])),
        )

    def when_known(self, action: Callable[[], None] | None) -> None:
        """Call `action` as soon as `machine` is set, in place of any that is still waiting."""
        self._waiting = None
        if self.machine is None:
            self._waiting = action
        elif action is not None:
            action()

    def show_compiling(self, is_compiling: bool) -> None:
        """Say whether kernels are being compiled in the background."""
        if self.machine is not None and not self.machine.missing_for_cpu:
            note = _("Compiling for this machine in the background, once.") if is_compiling else ""
            self._label.text = "\n".join(filter(None, [self.machine.device, note]))

    def needed(self, *, insist: bool = False) -> list[str]:
        """The requirements to ask about now. `insist` includes those for the GPU even if they were declined."""
        assert self.machine is not None
        # Another panel may have installed them meanwhile.
        for_cpu = self.machine.missing_for_cpu and requirements.missing_for_cpu()
        return for_cpu + (self.machine.missing_for_gpu if for_cpu or insist or not DeviceLine.asked_for_gpu else [])

    @staticmethod
    def ask(wanted: list[str]) -> bool:
        """Whether the user agrees to install `wanted`."""
        DeviceLine.asked_for_gpu = True
        return slicer.util.confirmOkCancelDisplay(question(wanted), "MedKernels")

    def _show(self, machine: Machine) -> None:
        self.machine = machine
        text = machine.device
        if machine.missing_for_cpu:
            text = _("Not ready: needs {names}").format(names=", ".join(requirements.names(machine.missing_for_cpu)))
        self._label.text = text
        self._install_button.visible = bool(machine.missing_for_cpu or machine.missing_for_gpu)
        self.when_known(self._waiting)
        self._on_known()


def question(wanted: list[str]) -> str:
    """What the user is asked. It names each package that would be changed."""
    replaced = requirements.replaced(wanted)
    changes = [
        _("{name} {version} will be replaced by {wanted}.").format(name=name, version=replaced[name], wanted=text)
        for name, text in zip(requirements.names(wanted), wanted, strict=True)
        if name in replaced
    ]
    if changes:
        changes.append(_("Slicer and its other extensions use the same packages. You will have to restart Slicer."))
    needs = _("MedKernels needs these Python packages: {names}").format(names=", ".join(requirements.names(wanted)))
    effect = "\n".join(changes) or _("This is done once, and changes no package that is installed.")
    return "\n\n".join([needs, effect, _("Download and install them now?")])


def _probe(choice: str) -> Machine:
    from medkernels.device import select_device

    packages.require_no_restart()
    try:
        device: Any = select_device(choice)
    except MedKernelsError as error:
        device = error
    kind, missing = getattr(device, "kind", None), requirements.missing_for_cpu()
    return Machine(str(device), missing, requirements.missing_for_gpu() if choice != "cpu" and kind != "cuda" else [])
