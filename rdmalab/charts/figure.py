"""Lays charts out on a matplotlib figure: title, device, legend, facets and captions."""

import io
import math
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D, Transform

from rdmalab.charts import grid, memory, pages, plots, specs, style, timeline
from rdmalab.charts.frames import chosen_rows, distinct, having
from rdmalab.charts.panel import Panel
from rdmalab.charts.quantities import describe_value
from rdmalab.errors import BadInput

MOST_FACETS = 24
SCREEN_DPI = 96
PNG_DPI = 144
_MARGIN = 0.14
_GUTTER = 0.25

_PAINTERS: dict[type[specs.Chart], Callable[[Panel[Any]], None]] = {
    specs.Bars: plots.bars,
    specs.Lines: plots.lines,
    specs.Predicted: plots.predicted,
    specs.Tail: plots.tail,
    specs.Series: plots.series,
    specs.Timeline: timeline.timeline,
    specs.Grid: grid.grid,
    specs.RangeMap: memory.range_map,
    specs.Layout: memory.layout,
    pages.PageMap: pages.page_map,
}

# matplotlib's settings are global, and panels draw from threads of their own.
_style_lock = threading.RLock()


@contextmanager
def _house_style() -> Iterator[None]:
    with _style_lock, matplotlib.rc_context(style.RC):
        yield


class HouseFigure(Figure):
    """A figure that shows itself in a notebook without pyplot, so nothing holds on to it."""

    def draw(self, renderer: Any) -> None:
        with _house_style():  # ticks are made as late as this
            super().draw(renderer)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return png(self), {"width": round(self.get_figwidth() * SCREEN_DPI)}

    def __repr__(self) -> str:
        return f"<Chart: {self.get_label()}>" if self.get_label() else "<Chart>"


def png(figure: Figure) -> bytes:
    """The figure as a PNG that stays sharp on a dense screen."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=PNG_DPI, metadata={"Software": None})
    return image.getvalue()


def draw(charts: Sequence[specs.Chart], device: str = "") -> Figure:
    """The charts one below the other, each naming the device it was measured on."""
    if not charts:
        raise BadInput("There is no chart to draw. The tables hold all that was measured.")
    with _house_style():
        page = _Page(HouseFigure(figsize=(style.WIDTH_INCHES, 4), dpi=SCREEN_DPI))
        page.figure.set_label("; ".join(chart.title for chart in charts if chart.title))
        for chart in charts:
            page.add(chart, chart.device or device)
        page.finish()
    return page.figure


@dataclass
class _Overhang:
    """How far a panel's tick labels and titles reach beyond its axes, in inches."""

    left: float
    top: float
    right: float
    bottom: float


class _Page:
    """Fills a figure from the top, in inches, and gives it its height at the end."""

    def __init__(self, figure: Figure) -> None:
        self.figure = figure
        self.renderer = FigureCanvasAgg(figure).get_renderer()
        self.y = 0.0
        self.boxes: list[tuple[Panel[Any], float, float, float]] = []
        self.flip = Affine2D()
        self.from_top: Transform = self.flip + figure.dpi_scale_trans

    def add(self, chart: specs.Chart, device: str) -> None:
        rows = chosen_rows(chart)
        self.y += _MARGIN
        self._heading(chart.title, device)
        if rows.empty:
            self._text("Nothing to show: there are no rows.", color=style.MUTED)
            return
        panels, columns = self._paint(chart, rows)
        self._legend(panels)
        self._place(panels, columns)
        for caption in dict.fromkeys(caption for panel in panels for caption in panel.captions):
            self._text(caption, size=8.5, color=style.MUTED)

    def finish(self) -> None:
        height = self.y + _MARGIN
        self.figure.set_size_inches(style.WIDTH_INCHES, height)
        self.flip.scale(1, -1).translate(0, height)
        for panel, left, top, width in self.boxes:
            bottom = height - top - panel.height_inches
            across = left / style.WIDTH_INCHES, width / style.WIDTH_INCHES
            panel.axes.set_position((across[0], bottom / height, across[1], panel.height_inches / height))

    def _heading(self, title: str, device: str) -> None:
        room = style.WIDTH_INCHES - 2 * _MARGIN
        if title and style.text_inches(title, 13) + style.text_inches(device, 9.5) < room:
            look: Any = {"ha": "right", "va": "top", "size": 9.5, "color": style.MUTED}
            self.figure.text(room + _MARGIN, self.y + 0.02, device, transform=self.from_top, **look)
            device = ""
        self._text(title, size=12, weight="bold")
        self._text(device, size=9.5, color=style.MUTED)
        self.y += 0.06

    def _text(self, text: str, size: float = 10.5, **look: Any) -> None:
        width = int((style.WIDTH_INCHES - 2 * _MARGIN) / style.text_inches("x", size))
        for line in textwrap.wrap(text, int(width * (0.95 if "weight" in look else 1.08)), max_lines=4):
            self.figure.text(_MARGIN, self.y, line, transform=self.from_top, va="top", size=size, **look)
            self.y += size * 1.4 / 72

    def _paint(self, chart: specs.Chart, rows: pd.DataFrame) -> tuple[list[Panel[Any]], int]:
        facets = distinct(rows, chart.facet, MOST_FACETS) if chart.facet else [None]
        is_plot = isinstance(chart, specs.Plot)
        sideways = isinstance(chart, specs.Bars) and chart.horizontal
        columns = 1 if not is_plot else 2 if len(facets) == 4 else min(len(facets), 3)
        width = (style.WIDTH_INCHES - 1.0 - _GUTTER * (columns - 1)) / columns
        panels: list[Panel[Any]] = []
        for order, facet in enumerate(facets):
            axes = self.figure.add_axes((0.1, 0.1, width / style.WIDTH_INCHES, 0.65))
            if is_plot and panels and chart.same_scale:  # type: ignore[attr-defined]
                (axes.sharex if sideways else axes.sharey)(panels[0].axes)
            panel = Panel(chart, axes, having(rows, chart.facet, facet) if chart.facet else rows, rows, width)
            panel.height_inches = 2.7 if len(facets) <= columns else 1.9
            _PAINTERS[type(chart)](panel)
            axes.autoscale_view()
            if chart.facet:
                heading = style.shortened(describe_value(chart.facet, facet), int(width * 10))
                axes.set_title(heading, fontweight="bold", color=style.MUTED)
            if order % columns:
                axes.set_ylabel("")
                axes.tick_params(labelleft=not (sideways or chart.same_scale))  # type: ignore[attr-defined]
            panels.append(panel)
        return panels, columns

    def _legend(self, panels: list[Panel[Any]]) -> None:
        entries: dict[str, Any] = {}
        for panel in panels:
            handles, labels = panel.axes.get_legend_handles_labels()
            entries |= {label: handle for handle, label in zip(handles, labels, strict=True) if label}
        room = style.WIDTH_INCHES - 2 * _MARGIN
        lines: list[list[str]] = []
        used = room
        for label in entries:
            width = style.text_inches(label, 9) + 0.46
            if used + width > room:
                lines.append([])
                used = 0
            lines[-1].append(label)
            used += width
        for labels in lines:
            handles = [entries[label] for label in labels]
            anchor: Any = {"bbox_to_anchor": (_MARGIN, self.y), "bbox_transform": self.from_top}
            self.figure.legend(handles, labels, loc="upper left", ncols=len(labels), **anchor)
            self.y += 0.22

    def _place(self, panels: list[Panel[Any]], columns: int) -> None:
        overhangs = [self._overhang(panel) for panel in panels]
        left = _MARGIN + max(each.left for each in overhangs[::columns])
        right = _MARGIN + min(max(each.right for each in overhangs), 0.4)
        gutter = _GUTTER + max((each.left for at, each in enumerate(overhangs) if at % columns), default=0)
        width = (style.WIDTH_INCHES - left - right - gutter * (columns - 1)) / columns
        for row in range(math.ceil(len(panels) / columns)):
            chosen = slice(row * columns, (row + 1) * columns)
            self.y += 0.06 + max(each.top for each in overhangs[chosen])
            for at, panel in enumerate(panels[chosen]):
                self.boxes.append((panel, left + at * (width + gutter), self.y, width))
            self.y += max(panel.height_inches for panel in panels[chosen])
            self.y += 0.1 + max(each.bottom for each in overhangs[chosen])

    def _overhang(self, panel: Panel[Any]) -> _Overhang:
        axes = panel.axes
        box = axes.get_position()
        axes.set_position((box.x0, box.y0, box.width, panel.height_inches / self.figure.get_figheight()))
        inner = axes.get_window_extent(self.renderer)
        outer = axes.get_tightbbox(self.renderer, bbox_extra_artists=[]) or inner
        reaches = inner.x0 - outer.x0, outer.y1 - inner.y1, outer.x1 - inner.x1, inner.y0 - outer.y0
        return _Overhang(*(max(0.0, reach / self.figure.dpi) for reach in reaches))
