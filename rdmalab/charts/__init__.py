"""Charts as data, drawn in one house style. matplotlib is imported only when one is drawn."""

from rdmalab.charts.specs import (
    Bars,
    Chart,
    Grid,
    Layout,
    Lines,
    Predicted,
    RangeMap,
    Reference,
    Series,
    Tail,
    Timeline,
)

__all__ = [
    "Bars",
    "Chart",
    "Grid",
    "Layout",
    "Lines",
    "Predicted",
    "RangeMap",
    "Reference",
    "Series",
    "Tail",
    "Timeline",
]
