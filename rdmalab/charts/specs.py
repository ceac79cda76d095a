"""What to draw, as data: a saved result plots without the scenario that made it.

A chart names columns of a tidy frame. A column's name gives its unit (`latency_us`, `size`).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True)
class Reference:
    """A published figure, in the unit of the chart's values: a line, or a mark at `x`."""

    value: float
    label: str
    nic: str
    year: int | None
    source: str
    x: float | str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Chart:
    """What all charts share.

    `data` is a frame, or in a result the name of one of its tables. `where` keeps the rows whose
    columns have the given value (or one of a list), `facet` gives each value of a column its own
    panel, and `labels` replaces the text that a column's name gives (`"y"` is the value axis).
    """

    data: DataFrame | str
    _: KW_ONLY
    title: str = ""
    where: Mapping[str, Any] = field(default_factory=dict)
    facet: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    device: str = ""

    def plot(self) -> Figure:
        """This chart as a matplotlib figure."""
        from rdmalab.charts.figure import draw

        return draw([self], device=self.device)

    def bound_to(self, table: Callable[[str], DataFrame]) -> Self:
        """This chart with the frame in place of its table's name."""
        return replace(self, data=table(self.data)) if isinstance(self.data, str) else self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} chart{': ' if self.title else ''}{self.title}>"

    def _repr_png_(self) -> Any:
        return self.plot()._repr_png_()  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Plot(Chart):
    """Measured values, in one colour for each value of `hue`. Facets share a scale unless told."""

    hue: str | None = None
    log: bool = False
    same_scale: bool = True
    references: Sequence[Reference] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bars(Plot):
    """Grouped bars of `y` (a column, or several side by side) for each `x`.

    Several rows for one bar give their median and a whisker. A missing value is marked, not 0.
    """

    x: str
    y: str | Sequence[str]
    band: Literal["percentiles", "ci", "none"] = "percentiles"
    horizontal: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Lines(Plot):
    """The median of `y` for each `x`, with percentile bands or a 95% confidence interval."""

    x: str
    y: str | Sequence[str]
    band: Literal["percentiles", "ci", "none"] = "percentiles"
    log_x: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predicted(Plot):
    """Measured points against a prediction for each `x`, with the range that the rule allows."""

    x: str
    measured: str
    predicted: str
    low: str | None = None
    high: str | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tail(Plot):
    """`y` against its percentile, stretched so that p99 and p99.9 can be read."""

    y: str
    log: bool = True


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Series(Plot):
    """Every `y` in order of `x`, or of its row. Long series keep their extremes."""

    y: str | Sequence[str]
    x: str | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Timeline(Chart):
    """Events in lanes. With `end` an event is a span; with `to` it is an arrow to that lane.

    `spacing="order"` spreads events evenly, for when their order matters more than their time.
    """

    time: str = "time_us"
    lane: str = "lane"
    event: str = "event"
    end: str | None = None
    to: str | None = None
    lanes: Sequence[str] = ()
    spacing: Literal["time", "order"] = "order"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Grid(Chart):
    """A cell for each `row` and `column`, coloured by `status` and showing `text` if given."""

    row: str
    column: str
    status: str = "status"
    text: str | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RangeMap(Chart):
    """A key's range drawn onto buffers: a row for each entry, in the key's order.

    An entry has a `length` and lies at `offset` in a `buffer` of `buffer_size` bytes.
    `labels={"key": "Message"}` names the upper bar.
    """

    length: str = "length"
    buffer: str = "buffer"
    offset: str = "offset"
    buffer_size: str | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Layout(Chart):
    """A mailbox or WQE field by field. Bits count from the first byte's top bit, as mlx5 does."""

    name: str = "field"
    bit_offset: str = "bit_offset"
    bits: str = "bits"
    value: str | None = "value"
    group: str | None = None
    row_bits: int = 32
