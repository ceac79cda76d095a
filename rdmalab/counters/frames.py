"""The one shape that every counter reading has, and the difference of two readings."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd


class Reading(NamedTuple):
    """One counter at one moment. `shared` counters also move with other users' traffic."""

    source: str
    counter: str
    value: int | None
    unit: str
    shared: bool
    note: str = ""


def to_frame(readings: Iterable[Reading]) -> pd.DataFrame:
    """One row a reading. Values stay exact integers beside missing ones."""
    rows = list(readings)
    frame = pd.DataFrame(rows, columns=Reading._fields).astype({"shared": bool})
    frame["value"] = pd.array([row.value for row in rows], dtype="Int64")
    return frame


def changes(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """How far each counter moved: `after`, with `value` replaced by `before`, `after` and `change`.

    The change is missing where either reading is, and where the counter went backwards.
    """
    earlier = before[["source", "counter", "value"]].rename(columns={"value": "before"})
    frame = after.rename(columns={"value": "after"}).merge(earlier, how="left", on=["source", "counter"])
    change = frame["after"] - frame["before"]
    backwards = (change < 0).fillna(False)
    frame["change"] = change.mask(backwards)
    frame.loc[backwards, "note"] = "went backwards: reset or wrapped between the readings"
    frame.loc[frame["before"].isna() & frame["after"].notna(), "note"] = "missing from the first reading"
    return frame[["source", "counter", "before", "after", "change", "unit", "shared", "note"]]
