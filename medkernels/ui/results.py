"""The result that a panel's outputs hold: its report, and the button that keeps it from the next Apply."""

from collections.abc import Callable
from typing import Any, NamedTuple

import qt
import slicer
from slicer.i18n import tr as _

from medkernels.mrml import records
from medkernels.mrml.nodes import add_node, unused_name, was_made_as_output
from medkernels.ui.status import StatusLine

LONGEST_LABEL = 40


class ResultFields(NamedTuple):
    """Fields of a parameter node. Apply makes the `usual` outputs, the main one first, and others only if chosen."""

    usual: tuple[str, ...]
    optional: tuple[str, ...] = ()


class Results:
    """Shows the record of the main output whenever that changes, as when a scene opens or another node is chosen."""

    def __init__(self, status: StatusLine, status_row: Any, describe: Callable[[records.Record], str]) -> None:
        self._status, self._describe = status, describe
        self._stored: tuple[Any, ...] = ()
        self._message = ""
        self.record: records.Record | None = None
        self.label, self.button, self._row = qt.QLabel(), qt.QPushButton(_("Keep it")), qt.QWidget()
        self.label.wordWrap, self.label.textFormat = True, qt.Qt.PlainText
        self.button.toolTip = _("Rename this result after its settings, and let the next Apply make a new one.")
        row, column = qt.QHBoxLayout(self._row), status_row.parentWidget().layout()
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self.label, 1)
        row.addWidget(self.button)
        column.insertWidget(column.indexOf(status_row) + 1, self._row)
        self._row.visible = False

    def follow(self, output: Any, module: str) -> None:
        """`output` is the main output's node, or None."""
        stored = () if output is None else (output.GetID(), output.GetAttribute(records.ATTRIBUTE))
        if stored != self._stored:
            self._stored, record = stored, records.read_record(output)
            self.record = record if record is not None and record.module == module else None
            self._report(output)
        self.label.text = _('Apply replaces "{name}".').format(name=output.GetName()) if _is_result(output) else ""

    def forget(self) -> None:
        """Let the next `follow` show the report again, after other work has used the status line."""
        self._stored = (None,)

    def offer(self, can_keep: bool) -> None:
        """Show the button, if there is a result."""
        self._row.visible = self.button.enabled = can_keep and bool(self.label.text)

    def keep(self, parameter_node: Any, fields: ResultFields, label: str) -> None:
        """Take the outputs out of the selectors, under names that end in `label`."""
        label = label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 3] + "..."
        main = parameter_node.getValue(fields.usual[0])
        with slicer.util.NodeModify(parameter_node):
            for field in (*fields.usual, *fields.optional):
                if _is_result(node := parameter_node.getValue(field)):
                    name = node.GetName()
                    if not name.endswith(f" ({label})"):
                        node.SetName(unused_name(f"{name} ({label})"))
                    parameter_node.setValue(
                        field, add_node(node.GetClassName(), name) if field in fields.optional else None
                    )
        self._status.show(_('Kept as "{name}". The next Apply makes a new result.').format(name=main.GetName()))

    def _report(self, output: Any) -> None:
        if self.record is not None:
            self._status.show_result(self._describe(self.record), self.record.warnings)
        elif _is_result(output) and output.GetAttribute(records.ATTRIBUTE) is None:
            self._status.show(
                _("This result was saved without its report, so any warnings about it are lost."), "warning"
            )
        elif self._status.text == self._message:
            self._status.show("")
        else:
            return
        self._message = self._status.text


def _is_result(node: Any) -> bool:
    return was_made_as_output(node) or (node is not None and node.GetAttribute(records.ATTRIBUTE) is not None)
