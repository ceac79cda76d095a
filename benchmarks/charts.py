"""How long a million and ten million samples take to become a PNG.

The peer is matplotlib's own `plot` of the same samples. Run: .venv/bin/python benchmarks/charts.py
"""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rdmalab.charts import Bars, Lines, Series, Tail
from rdmalab.charts.figure import png

ROUNDS = 3
MOST_SECONDS_FOR_A_MILLION = 2.0
MOST_GROWTH = 12.0


def samples(count: int) -> pd.DataFrame:
    """A sweep's samples: three operations at ten sizes, with a heavy tail."""
    random = np.random.default_rng(0)
    case = np.arange(count) * 30 // count
    size = 4 ** (case % 10 + 1)
    return pd.DataFrame(
        {
            "op": np.array(["send", "write", "read"], dtype=object)[case // 10],
            "size": size,
            "latency_us": (2 + size / 6000) * random.lognormal(0, 0.2, count) + random.pareto(2, count),
        }
    )


def plain_matplotlib(rows: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 4))
    figure.subplots().plot(rows["latency_us"].to_numpy())
    return figure


PEER = "matplotlib's plot (peer)"
CHARTS: dict[str, Callable[[pd.DataFrame], Figure]] = {
    "Lines with percentile bands": lambda rows: Lines(rows, x="size", y="latency_us", hue="op").plot(),
    "Bars": lambda rows: Bars(rows, x="op", y="latency_us", hue="size").plot(),
    "Tail": lambda rows: Tail(rows, y="latency_us", hue="op").plot(),
    "Series": lambda rows: Series(rows, y="latency_us", hue="op").plot(),
    PEER: plain_matplotlib,
}


def median_seconds(rows: pd.DataFrame) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in CHARTS}
    for _ in range(ROUNDS):
        for name, chart in CHARTS.items():
            started = time.perf_counter()
            png(chart(rows))
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> int:
    median_seconds(samples(300))  # loads the fonts
    million, ten_million = median_seconds(samples(10**6)), median_seconds(samples(10**7))
    print("| Chart | 1 million | 10 million | Growth | 10 million, against the peer |\n|---|---|---|---|---|")
    missed = False
    for name in CHARTS:
        growth, ratio = ten_million[name] / million[name], ten_million[name] / ten_million[PEER]
        print(
            f"| {name} | {million[name]:.2f} s | {ten_million[name]:.2f} s | {growth:.1f}× | {ratio:.2f}× |"
        )
        missed |= name != PEER and (million[name] > MOST_SECONDS_FOR_A_MILLION or growth > MOST_GROWTH)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
