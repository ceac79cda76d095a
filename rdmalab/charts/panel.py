"""What a painter is given: one set of axes, its rows, and the helpers that all painters share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from rdmalab.charts.quantities import Quantity, number
from rdmalab.charts.specs import Chart
from rdmalab.units import format_size

Spec = TypeVar("Spec", bound=Chart)


@dataclass
class Panel(Generic[Spec]):
    """`rows` are this facet's; `all_rows` are the chart's, so that colours agree across facets."""

    chart: Spec
    axes: Axes
    rows: pd.DataFrame
    all_rows: pd.DataFrame
    width_inches: float
    height_inches: float = 2.7
    captions: list[str] = field(default_factory=list)

    def label(self, column: str) -> str:
        return self.chart.labels.get(column, Quantity.of(column).label)

    def scale(self, axis: Axis, column: str, *, log: bool, label: str | None = None) -> None:
        """Label `axis` and write its ticks in the column's unit."""
        quantity = Quantity.of(column)
        label = label or self.label(column)
        if log:
            set_scale = self.axes.set_xscale if axis is self.axes.xaxis else self.axes.set_yscale
            set_scale("log", base=2 if quantity.is_size else 10)
            axis.set_minor_formatter(ticker.NullFormatter())
        if quantity.is_size:
            axis.set_major_locator(_BinaryLocator(log, most=max(3, int(self.width_inches * 1.2))))
            axis.set_major_formatter(lambda value, _: format_size(value))
        elif log and quantity.is_time:
            axis.set_major_locator(_DecadeLocator())
            axis.set_major_formatter(lambda value, _: quantity.text(value))
            label = label.removesuffix(f" ({quantity.unit})")
        else:
            axis.set_major_locator(_DecadeLocator() if log else self._linear_locator(column))
            axis.set_major_formatter(lambda value, _: _tick(value, max(map(abs, axis.get_view_interval()))))
        axis.set_label_text(label)

    def _linear_locator(self, column: str) -> ticker.Locator:
        whole = column in self.all_rows and pd.api.types.is_integer_dtype(self.all_rows[column])
        return ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=whole)

    def as_diagram(self, height_inches: float) -> None:
        """Drop the frame and ticks: the painter draws everything itself."""
        self.height_inches = height_inches
        self.axes.spines[:].set_visible(False)
        self.axes.tick_params(length=0)
        self.axes.set(xticks=[], yticks=[])

    def first(self, most: int, what: str) -> pd.DataFrame:
        """At most `most` rows, with a caption if some are left out."""
        if len(self.rows) > most:
            self.captions.append(f"The first {most:,} of {len(self.rows):,} {what}.")
        return self.rows.head(most)


def _tick(value: float, largest: float) -> str:
    for step, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= step and largest >= 1e6:
            return f"{value / step:g} {prefix}"
    return number(value) if value == int(value) else f"{value:g}"


class _BinaryLocator(ticker.Locator):
    """Ticks that are round in KiB and MiB."""

    def __init__(self, log: bool, most: int) -> None:
        self.log, self.most = log, most

    def __call__(self) -> Sequence[float]:
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        if not self.log:
            step = 2 ** max(0, math.ceil(math.log2(max(high - low, 1) / self.most)))
            return range(math.ceil(low / step) * step, int(high) + 1, step)
        powers = range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)
        stride = max(1, math.ceil(len(powers) / self.most))
        return [2.0**power for power in powers[::stride]] or [round(math.sqrt(low * high))]


class _DecadeLocator(ticker.Locator):
    """Powers of ten, with 2 and 5 or round numbers between them where the range is narrow."""

    def __call__(self) -> Sequence[float]:
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        if high / low < 5:
            return [tick for tick in ticker.MaxNLocator(5).tick_values(low, high) if tick > 0]
        subs = (1, 2, 5) if high / low < 300 else (1,)
        return list(ticker.LogLocator(subs=subs, numticks=9).tick_values(low, high))
