"""A result as text and as HTML."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Iterator, Mapping
from html import escape
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from rdmalab.charts.quantities import Quantity, number
from rdmalab.errors import BadInput
from rdmalab.results.files import with_index_as_columns
from rdmalab.units import format_size

if TYPE_CHECKING:
    from rdmalab.results.result import Result

MOST_ROWS = 100
_CHECKS_SHOWN_UNFOLDED = 8
_SIGNS = {"passed": "✓", "failed": "✗", "unsupported": "–"}
# White on each of these is legible, whatever the notebook's theme.
_GROUNDS = {"passed": "#0072b2", "failed": "#b84a00", "unsupported": "#656d76"}
_CAVEATS = {
    "virtual": "Times on the virtual NIC are this CPU's, not a card's.",
    "software": "Times on a software device are this CPU's, not a card's.",
}


def stable_text(result: Result) -> str:
    """The claims and their verdicts. It holds nothing measured, so a notebook test can compare it."""
    claims = (f"  {each.verdict:11} {each.check}" for each in result.check_list)
    return "\n".join([": ".join(filter(None, [_title(result), _tally(result)])), *claims])


def full_text(result: Result) -> str:
    """What the command line prints."""
    blocks = [f"{_title(result)} on {result.device}"]
    blocks += [f"{name}\n{text_table(result.table(name))}" for name in result.shown_tables]
    blocks.append("\n".join(f"{name}: {value}" for name, value in _metrics(result).items()))
    blocks.append("\n".join(_check_line(*each) for each in result.check_list))
    blocks += ["\n".join(_notes(result)), _tally(result)]
    return "\n\n".join(filter(None, blocks))


def show(result: Result) -> None:
    """Display it in a notebook. Charts are outputs of their own, which every code host shows."""
    from IPython.display import display

    display({"text/plain": stable_text(result), "text/html": _head(result)}, raw=True)
    for picture in _pictures(result):
        if isinstance(picture, BadInput):
            display({"text/plain": f"No chart: {picture}"}, raw=True)
        else:
            display(picture)
    display({"text/plain": "<Tables and provenance>", "text/html": _foot(result)}, raw=True)


def html(result: Result) -> str:
    """The whole display as one fragment, with its charts inside."""
    pictures = (
        f"<p>No chart: {escape(str(picture))}</p>" if isinstance(picture, BadInput) else image_html(picture)
        for picture in _pictures(result)
    )
    return _head(result) + "".join(pictures) + _foot(result)


def image_html(figure: Any) -> str:
    png, size = figure._repr_png_()
    return (
        f'<img alt="{escape(figure.get_label() or "chart")}" width="{size["width"]}" '
        f'style="display:block;max-width:100%;margin:6px 0" '
        f'src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    )


def _pictures(result: Result) -> Iterator[Any]:
    for which in range(len(result.charts)):
        try:
            yield result.plot(which)
        except BadInput as error:
            yield error  # a chart that cannot be drawn must not hide the checks and tables


def _title(result: Result) -> str:
    return result.title or result.scenario


def _tally(result: Result) -> str:
    counts = Counter(each.verdict for each in result.check_list)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in _SIGNS if counts[verdict])


def _metrics(result: Result) -> dict[str, str]:
    quantities = {name: Quantity.of(name) for name in result.metrics}
    return {each.name: each.text(result.metrics[name]) for name, each in quantities.items()}


def _notes(result: Result) -> list[str]:
    columns = [*result.metrics, *(name for table in result.tables.values() for name in table)]
    timed = any(Quantity.of(name).is_time or str(name).endswith("_gbps") for name in columns)
    caveat = _CAVEATS.get(str(result.provenance.get("kind"))) if timed else None
    return [*result.notes, *([caveat] if caveat else [])]


def _check_line(claim: str, expected: str, seen: str, verdict: str) -> str:
    detail = f"expected {expected}, saw {seen}" if verdict == "failed" else seen
    return f"{_SIGNS[verdict]} {claim}" + (f": {detail}" if detail else "")


def _cell(column: Any, value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "–"
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    if Quantity.of(column).is_size and float(value).is_integer():
        return format_size(int(value), exact=True)  # type: ignore[call-overload]
    if isinstance(value, Integral):
        return str(value)
    return f"{value:.7g}" if abs(float(value)) < 1e6 else number(float(value))


def _cells(table: pd.DataFrame) -> pd.DataFrame:
    rows = with_index_as_columns(table)
    return pd.DataFrame({name: [_cell(name, value) for value in column] for name, column in rows.items()})


def _left_out(table: pd.DataFrame, shown: pd.DataFrame) -> str:
    return f"… and {len(table) - len(shown):,} more rows" if len(table) > len(shown) else ""


def text_table(table: pd.DataFrame, most_rows: int | None = MOST_ROWS) -> str:
    """Aligned columns, with sizes in KiB and MiB and a dash for what is missing."""
    if table.empty:
        return "  none"
    cells = _cells(table.iloc[:most_rows])
    columns = []
    for name, column in cells.items():
        texts = [str(name), *column]
        numeric = name in table and pd.api.types.is_numeric_dtype(table[name])
        pad = str.rjust if numeric else str.ljust
        columns.append([pad(text, max(map(len, texts))) for text in texts])
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join(f"  {line}" for line in [*lines, _left_out(table, cells)] if line)


def html_table(table: pd.DataFrame) -> str:
    """The first rows of a table, with every cell escaped."""
    cells = _cells(table.head(MOST_ROWS))
    numeric = [name in table and pd.api.types.is_numeric_dtype(table[name]) for name in cells]

    def row(tag: str, texts: Any) -> str:
        return "".join(
            f'<{tag} style="text-align:{"right" if right else "left"};padding:2px 8px">'
            f"{_badge(text, text) if name == 'verdict' and text in _SIGNS else escape(str(text))}</{tag}>"
            for name, text, right in zip(cells, texts, numeric, strict=True)
        )

    body = "".join(f"<tr>{row('td', texts)}</tr>" for texts in cells.itertuples(index=False))
    content = f"<thead><tr>{row('th', cells.columns)}</tr></thead><tbody>{body}</tbody>"
    markup = f'<table style="margin:4px 0;table-layout:auto">{content}</table>'
    return f'<div style="overflow-x:auto">{markup}</div>{_left_out(table, cells)}'


def _badge(verdict: str, text: str) -> str:
    look = f"background-color:{_GROUNDS[verdict]};color:#fff;"
    look += "border-radius:4px;padding:1px 6px;white-space:nowrap"
    return f'<span style="{look}">{_SIGNS[verdict]} {escape(text)}</span>'


def fold(summary: str, body: str, *, unfolded: bool = False) -> str:
    opening = "<details open>" if unfolded else "<details>"
    return f'{opening}<summary style="cursor:pointer">{escape(summary)}</summary>{body}</details>'


def fragment(parts: list[str]) -> str:
    # The classes keep MathJax away from a dollar sign in the user's text.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="line-height:1.5">{"".join(parts)}</div>'


def _head(result: Result) -> str:
    counts = Counter(each.verdict for each in result.check_list)
    badges = " ".join(_badge(each, f"{counts[each]} {each}") for each in _SIGNS if counts[each])
    parts = [f"<div><b>{escape(_title(result))}</b> on {escape(result.device)} &nbsp;{badges}</div>"]
    if result.metrics:
        figures = (f"{escape(name)} <b>{escape(value)}</b>" for name, value in _metrics(result).items())
        parts.append(f"<div>{' · '.join(figures)}</div>")
    parts += [f"<div><i>{escape(note)}</i></div>" for note in _notes(result)]
    if result.check_list:
        failures_first = result.checks.sort_values(
            "verdict", key=lambda each: each != "failed", kind="stable"
        )
        rows = failures_first[["verdict", "check", "expected", "seen"]]
        unfolded = not result.ok or len(rows) <= _CHECKS_SHOWN_UNFOLDED
        parts.append(fold(f"Checks ({len(rows)})", html_table(rows), unfolded=unfolded))
    return fragment(parts)


def _foot(result: Result) -> str:
    parts = []
    for name in result.shown_tables:
        table = result.table(name)
        unfolded = len(table) <= 24 or not result.charts
        parts.append(fold(f"{name.capitalize()} ({len(table):,})", html_table(table), unfolded=unfolded))
    # The host's name stays out, because notebooks are shared with their outputs.
    provenance = {name: value for name, value in result.provenance.items() if name != "host"}
    facts = _facts("parameter", result.parameters) + _facts("provenance", provenance)
    return fragment([*parts, fold("Parameters and provenance", facts)])


def _facts(heading: str, facts: Mapping[str, Any]) -> str:
    rows = [{heading: name, "value": _cell(name, value)} for name, value in facts.items()]
    return html_table(pd.DataFrame(rows)) if rows else ""
