"""Table nodes to and from columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk


def write_table(node: Any, columns: Mapping[str, np.ndarray | Sequence[str]]) -> None:
    """Replace the contents of a table node by columns, each an array of numbers or a list of text."""
    table = vtk.vtkTable()
    for name, values in columns.items():
        if isinstance(values, np.ndarray):
            column = numpy_to_vtk(values, deep=True)
        else:
            column = vtk.vtkStringArray()
            for text in values:
                column.InsertNextValue(text)
        column.SetName(name)
        table.AddColumn(column)
    with slicer.util.NodeModify(node):
        node.SetUseColumnTitleAsColumnHeader(True)
        node.SetAndObserveTable(table)


def read_column(node: Any, name: str) -> list[Any]:
    """One column of a table node."""
    column = node.GetTable().GetColumnByName(name)
    return [column.GetValue(row) for row in range(column.GetNumberOfValues())]
