"""The plot of similarity against iteration."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from medkernels.mrml.nodes import TABLE, helper_node
from medkernels.mrml.tables import write_table
from medkernels.registration import Iteration

COLORS = ((0.0, 0.45, 0.7), (0.9, 0.6, 0.0), (0.0, 0.6, 0.5), (0.8, 0.4, 0.0), (0.8, 0.5, 0.65))


def plot(history: Sequence[Iteration], view: Any) -> None:
    """Draw a line for each stage, broken between levels because their values do not compare."""
    stages = list(dict.fromkeys(step.stage for step in history))
    rows: list[tuple[float, str, float]] = []
    # Within one run of one level, the two counts of iterations keep in step.
    for _run, steps in itertools.groupby(enumerate(history), lambda item: (*item[1][:2], item[0] - item[1].iteration)):
        rows += [(number, step.stage, step.metric) for number, step in steps]
        rows.append((rows[-1][0], "", np.nan))
    columns = {stage: np.array([row[2] if row[1] == stage else np.nan for row in rows]) for stage in stages}
    table = helper_node(TABLE, "NonRigidMIReg convergence")
    chart = helper_node("vtkMRMLPlotChartNode", "NonRigidMIReg convergence chart")
    with slicer.util.NodeModify(chart):
        chart.RemoveAllPlotSeriesNodeIDs()
        write_table(table, {"iteration": np.array([row[0] for row in rows], float), **columns})
        for stage, color in zip(stages, itertools.cycle(COLORS)):
            chart.AddAndObservePlotSeriesNodeID(_series(table, stage, color).GetID())
        chart.SetXAxisTitle(_("Iteration, coarse to fine"))
        chart.SetYAxisTitle(_("Similarity"))
        chart.SetTitleVisibility(False)
        for setSize in (chart.SetLegendFontSize, chart.SetAxisTitleFontSize, chart.SetAxisLabelFontSize):
            setSize(12)
    view.SetPlotChartNodeID(chart.GetID())


def _series(table: Any, stage: str, color: tuple[float, float, float]) -> Any:
    series = helper_node("vtkMRMLPlotSeriesNode", f"NonRigidMIReg {stage}")
    with slicer.util.NodeModify(series):
        series.SetName({"rigid": _("Rigid"), "affine": _("Affine"), "bspline": _("B-spline")}.get(stage, stage))
        series.SetPlotType(series.PlotTypeScatter)
        series.SetMarkerStyle(series.MarkerStyleNone)
        series.SetAndObserveTableNodeID(table.GetID())
        series.SetXColumnName("iteration")
        series.SetYColumnName(stage)
        series.SetColor(color)
    return series
