"""The painter of events in lanes: a sequence diagram by order, or tracks against time."""

from typing import Any

import numpy as np
import pandas as pd

from rdmalab.charts import style
from rdmalab.charts.frames import column_of, distinct, having, numbers
from rdmalab.charts.panel import Panel
from rdmalab.charts.quantities import Quantity
from rdmalab.charts.specs import Timeline

MOST_STEPS = 80
MOST_LANES = 24
_LABEL_POINTS = 9


def timeline(panel: Panel[Timeline]) -> None:
    chart = panel.chart
    for column in filter(None, [chart.event, chart.end]):
        column_of(panel.all_rows, column)
    named = [*chart.lanes, *distinct(panel.all_rows, chart.lane, MOST_LANES)]
    named += distinct(panel.all_rows, chart.to, MOST_LANES) if chart.to else []
    lanes = list(dict.fromkeys(lane for lane in named if not pd.isna(lane) and lane != ""))
    panel.rows = panel.rows.iloc[np.argsort(numbers(panel.rows, chart.time), kind="stable")]
    panel.rows = panel.rows[panel.rows[chart.lane].isin(lanes)]
    (_sequence if chart.spacing == "order" else _tracks)(panel, {lane: at for at, lane in enumerate(lanes)})


def _sequence(panel: Panel[Timeline], lanes: dict[Any, int]) -> None:
    chart, axes = panel.chart, panel.axes
    rows = panel.first(MOST_STEPS, "events")
    time = Quantity.of(chart.time)
    panel.as_diagram((0.31 if chart.to else 0.25) * (len(rows) + 0.5))
    left, right = -0.3, len(lanes) - 0.15
    axes.set(xlim=(left, right), ylim=(len(rows) - 0.4, -0.9))
    axes.xaxis.tick_top()
    axes.set_xticks(list(lanes.values()), [style.shortened(lane, 24) for lane in lanes], fontweight="bold")
    axes.set_yticks(range(len(rows)), [time.text(value) for value in rows[chart.time]], fontsize=8.5)
    axes.tick_params(length=0)
    axes.tick_params(axis="y", labelcolor=style.MUTED)
    for at in lanes.values():
        axes.axvline(at, color=style.tint(style.colour(at), 0.4), linewidth=2.5, zorder=1)
    characters_per_lane = panel.width_inches / (right - left) / style.text_inches("x", _LABEL_POINTS)
    events = column_of(rows, chart.event)
    for step, (event, row) in enumerate(zip(events, rows.to_dict("records"), strict=True)):
        at = lanes[row[chart.lane]]
        target = lanes.get(row[chart.to], at) if chart.to else at
        text = str(event)
        if chart.end and pd.notna(row[chart.end]):
            text += f" ({time.text(row[chart.end] - row[chart.time])})"
        axes.plot(at, step, "o", color=style.colour(at), markersize=7, zorder=4)
        if target != at:
            arrow = {"arrowstyle": "-|>", "color": style.colour(at), "linewidth": 1.4, "shrinkB": 1}
            axes.annotate("", (target, step), (at, step), arrowprops=arrow, zorder=2)
        start = min(at, target)
        room_right, room_left = (
            (right - start) * characters_per_lane,
            (max(at, target) - left) * characters_per_lane,
        )
        leftward = len(text) + 2 > room_right and room_left > room_right
        axes.annotate(
            style.shortened(text, int(room_left if leftward else room_right)),
            (max(at, target) if leftward else start, step),
            (-10 if leftward else 10, 0 if target == at else 6.5),
            textcoords="offset points",
            ha="right" if leftward else "left",
            va="center",
            fontsize=_LABEL_POINTS,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.2},
            zorder=1.5,
        )
    panel.captions.append("Time runs down the page, one event a row; rows are not to scale.")


def _tracks(panel: Panel[Timeline], lanes: dict[Any, int]) -> None:
    chart, axes = panel.chart, panel.axes
    panel.height_inches = 0.3 + 0.45 * len(lanes)
    for order, event in enumerate(distinct(panel.all_rows, chart.event, 2 * MOST_LANES)):
        rows = having(panel.rows, chart.event, event)
        if rows.empty:
            continue
        ink, times = style.colour(order), numbers(rows, chart.time)
        ats = rows[chart.lane].map(lanes).to_numpy(dtype=float)
        axes.plot(times, ats, style.marker(order), color=ink, markersize=8, label=style.shortened(event, 40))
        if chart.end:
            axes.hlines(ats, times, numbers(rows, chart.end), color=ink, linewidth=9, alpha=0.45)
        if chart.to:
            axes.vlines(times, ats, rows[chart.to].map(lanes).to_numpy(dtype=float), color=ink, linewidth=1)
    axes.set_yticks(list(lanes.values()), [style.shortened(lane, 24) for lane in lanes])
    axes.set_ylim(len(lanes) - 0.5, -0.5)
    axes.yaxis.grid(True)
    panel.scale(axes.xaxis, chart.time, log=False)
