"""The progress bar and the message under Apply."""

import logging
import time
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from medkernels.errors import MedKernelsError

ICON_PIXELS = 16


class StatusLine:
    """Marks trouble with the style's icons rather than with colours, so that it is legible in any theme."""

    def __init__(self, label: Any, icon_label: Any, progress_bar: Any) -> None:
        self._label = label
        self._icon_label = icon_label
        self._progress_bar = progress_bar
        self._compiling_since = 0.0
        self.kind = ""
        """"", "warning" or "error"."""
        self.show("")

    @property
    def text(self) -> str:
        return self._label.text

    def show(self, text: str, kind: str = "") -> None:
        """Replace the message."""
        self._label.text = text
        self._label.visible = bool(text)
        self._icon_label.visible = bool(kind)
        if kind and kind != self.kind:
            icon = qt.QStyle.SP_MessageBoxCritical if kind == "error" else qt.QStyle.SP_MessageBoxWarning
            self._icon_label.setPixmap(slicer.app.style().standardIcon(icon).pixmap(ICON_PIXELS))
        self.kind = kind

    def show_result(self, summary: str, warnings: tuple[str, ...]) -> None:
        """Say how a run went, its warnings first."""
        self.show("\n".join([*map(sentence, warnings), summary]), "warning" if warnings else "")

    def show_progress(self, fraction: float, message: str) -> None:
        """Say how far a run is. While it compiles there is no telling, so the seconds are counted instead."""
        from medkernels.device.activity import compiling

        self._progress_bar.value = round(100 * fraction)
        if compiling():
            self._compiling_since = self._compiling_since or time.perf_counter()
            text = _("Compiling for this machine ({seconds:.0f} s). Only the first run waits for this")
            message = text.format(seconds=time.perf_counter() - self._compiling_since)
        self.show(sentence(message, "") or _("Starting"))

    def begin(self) -> None:
        """Say that a run has started."""
        self._compiling_since = 0.0
        self._progress_bar.value = 0
        self.show(_("Starting"))

    def show_error(self, error: Exception) -> None:
        """Name the cause."""
        self.show(describe_error(error), "error")


def describe_error(error: Exception) -> str:
    """An error that MedKernels did not raise on purpose also goes to the log, in full."""
    if isinstance(error, MedKernelsError | OSError):
        return sentence(str(error))
    if isinstance(error, MemoryError):
        return _("There is not enough memory. Crop or shrink the input, or close other data.")
    logging.error("MedKernels failed", exc_info=error)
    return _("Unexpected error: {error}. The application log has the details.").format(error=repr(error))


def sentence(text: str, stop: str = ".") -> str:
    """An engine's one-line message as a sentence. One that opens with a file's or parameter's name keeps its case."""
    first = text.partition(" ")[0]
    return (text[0].upper() + text[1:] if first.isalpha() else text).removesuffix(".") + stop if text else ""
