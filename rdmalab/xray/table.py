"""The frames that X-ray returns."""

from __future__ import annotations

from typing import Any

import pandas as pd

_HEXADECIMAL = ("key", "target", "address", "start")


class Table(pd.DataFrame):
    """A DataFrame that shows sentences whole, and keys and addresses as the sentences write them."""

    @property
    def _constructor(self) -> type[Table]:
        return Table

    def _as_shown(self) -> pd.DataFrame:
        shown = pd.DataFrame(self)
        if len(shown) > 10_000 or not shown.columns.is_unique:
            return shown
        numbers = (name for name in _HEXADECIMAL if pd.api.types.is_integer_dtype(shown.get(name)))
        return shown.assign(**{name: [_hexadecimal(each) for each in shown[name]] for name in numbers})

    def __repr__(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return repr(self._as_shown())

    def _repr_html_(self) -> str | None:
        with pd.option_context("display.max_colwidth", None):
            return self._as_shown()._repr_html_()


def _hexadecimal(number: Any) -> Any:
    return number if pd.isna(number) else hex(number)


def table_of(rows: list[dict[str, Any]], columns: str, **types: str) -> Table:
    """Column by column, because an address does not survive pandas' detour through floats."""
    cells = {name: [row.get(name) for row in rows] for name in columns.split()}
    return Table({name: pd.Series(column, dtype=types.get(name)) for name, column in cells.items()})
