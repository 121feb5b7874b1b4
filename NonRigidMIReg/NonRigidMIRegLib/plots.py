"""What the plot view shows: a run's progress, or the motion of a sequence."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from medkernels.mrml.nodes import TABLE, helper_node
from medkernels.mrml.tables import read_column, write_table
from medkernels.registration import Iteration
from NonRigidMIRegLib.gains import chainedGains

COLORS = ((0.0, 0.45, 0.7), (0.9, 0.6, 0.0), (0.0, 0.6, 0.5), (0.8, 0.4, 0.0), (0.8, 0.5, 0.65))
# Above the curve's end, which the legend would otherwise cover.
HEADROOM_PERCENT = 130


def plotProgress(history: Sequence[Iteration], report: Mapping[str, Any], view: Any) -> None:
    """One curve, with a colour for each stage. The title gives the similarities of `report`, if it has any."""
    names = {"rigid": _("Rigid"), "affine": _("Affine"), "bspline": _("B-spline")}
    curve, stages = chainedGains(history), np.array([step.stage for step in history])
    lines = {}
    for stage in dict.fromkeys(stages.tolist()):
        own = stages == stage
        own[:-1] |= own[1:]  # so that the stages join
        if own.sum() > 1:
            lines[names.get(stage, stage)] = np.where(own, curve, np.nan)
    title = (
        _("Similarity: {metric_before:.3f} to {metric_after:.3f}").format(**report) if "metric_after" in report else ""
    )
    chart = _plot(view, np.arange(len(curve)), lines, title, _("Iteration, coarse to fine"), _("Share of the gain, %"))
    chart.SetYAxisRange(min(curve.min(initial=0), 0), HEADROOM_PERCENT)


def plotMotion(table: Any, view: Any) -> None:
    """From the table of a stabilized sequence."""
    columns = {_("From the fixed frame"): "displacement_mm", _("From the frame before"): "step_mm"}
    lines = {label: np.array(read_column(table, name), float) for label, name in columns.items()}
    chart = _plot(view, np.array(read_column(table, "frame")), lines, _("Motion"), _("Frame"), _("Mean, mm"))
    chart.SetYAxisRange(0, (np.nanmax([*lines.values()]) or 1) * HEADROOM_PERCENT / 100)


def _plot(view: Any, x: np.ndarray, lines: dict[str, np.ndarray], title: str, xTitle: str, yTitle: str) -> Any:
    hasLines = bool(lines)
    if not hasLines:  # a chart without any is drawn black
        x, lines = np.arange(2), {" ": np.zeros(2)}
    table = helper_node(TABLE, "NonRigidMIReg convergence")
    chart = helper_node("vtkMRMLPlotChartNode", "NonRigidMIReg convergence chart")
    with slicer.util.NodeModify(chart):
        chart.RemoveAllPlotSeriesNodeIDs()
        write_table(table, {"x": x.astype(float), **lines})
        for number, (name, color) in enumerate(zip(lines, itertools.cycle(COLORS))):
            chart.AddAndObservePlotSeriesNodeID(_series(table, number, name, color).GetID())
        chart.SetXAxisTitle(xTitle)
        chart.SetYAxisTitle(yTitle)
        chart.SetYAxisRangeAuto(False)
        chart.SetLegendVisibility(hasLines)
        chart.SetTitle(title)
        chart.SetTitleVisibility(bool(title))
        for setSize in (chart.SetLegendFontSize, chart.SetAxisTitleFontSize, chart.SetAxisLabelFontSize):
            setSize(12)
        chart.SetTitleFontSize(13)
    view.SetPlotChartNodeID(chart.GetID())
    return chart


def _series(table: Any, number: int, name: str, color: tuple[float, float, float]) -> Any:
    series = helper_node("vtkMRMLPlotSeriesNode", f"NonRigidMIReg line {number}")
    with slicer.util.NodeModify(series):
        series.SetName(name)
        series.SetPlotType(series.PlotTypeScatter)
        series.SetMarkerStyle(series.MarkerStyleNone)
        series.SetAndObserveTableNodeID(table.GetID())
        series.SetXColumnName("x")
        series.SetYColumnName(name)
        series.SetColor(color)
    return series
