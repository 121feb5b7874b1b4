"""Small read-only tables of figures in a panel."""

from collections.abc import Collection, Sequence
from typing import Any

import qt
import slicer

MOST_ROWS = 6  # that show at once
NUMBER = qt.Qt.UserRole


def fill(table: Any, headers: Sequence[str], rows: Sequence[Sequence[Any]], warned: Collection[int] = ()) -> None:
    """Show rows of a name and then numbers or None, with an icon on those in `warned`. A click on a header sorts."""
    table.visible = bool(rows)
    if table.columnCount != len(headers):
        table.editTriggers = qt.QAbstractItemView.NoEditTriggers
        table.selectionBehavior = qt.QAbstractItemView.SelectRows
        table.selectionMode = qt.QAbstractItemView.SingleSelection
        table.horizontalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOff
        table.verticalHeader().hide()
        table.verticalHeader().defaultSectionSize = table.fontMetrics().height() + 6
        table.horizontalHeader().setSortIndicator(-1, qt.Qt.AscendingOrder)
        table.columnCount = len(headers)
        table.horizontalHeader().setSectionResizeMode(qt.QHeaderView.Stretch)
    table.sortingEnabled = False
    table.setHorizontalHeaderLabels(list(headers))
    table.rowCount = len(rows)
    for number, row in enumerate(rows):
        for column, value in enumerate(row):
            item = qt.QTableWidgetItem()
            item.setData(qt.Qt.DisplayRole, round(value, 2) if isinstance(value, float) else value)
            item.setData(NUMBER, number)
            if not column:
                item.setToolTip(str(value))
                if number in warned:
                    item.setIcon(slicer.app.style().standardIcon(qt.QStyle.SP_MessageBoxWarning))
            table.setItem(number, column, item)
    table.sortingEnabled = True
    shown = min(len(rows), MOST_ROWS) * table.verticalHeader().defaultSectionSize
    table.setFixedHeight(shown + table.horizontalHeader().sizeHint.height() + 2 * table.frameWidth)


def number_of(table: Any, row: int) -> int:
    """Which of the rows given to `fill` is shown there, however they are sorted."""
    return table.item(row, 0).data(NUMBER)
