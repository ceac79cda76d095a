"""How long the default `rdmalab check` takes from start to exit, against the time inside its cases.

Run: .venv/bin/python benchmarks/check.py [--device NAME] [--rounds N]
"""

import argparse
import json
import subprocess
import sys
import time
from collections import defaultdict
from typing import Any

TARGET_SECONDS = 30


def timed_check(device: str) -> tuple[float, dict[str, Any]]:
    command = [sys.executable, "-m", "rdmalab", "check", "--json", "--device", device]
    start = time.perf_counter()
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - start, json.loads(printed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="virtual")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    rounds = sorted((timed_check(args.device) for _ in range(args.rounds)), key=lambda each: each[0])
    whole, report = rounds[len(rounds) // 2]

    times = defaultdict(list)
    for case in report["cases"]:
        times[case["scenario"]].append(case["seconds"])
    print(f"{report['provenance']['device']} ({report['provenance']['kind']}): {report['summary']}")
    for scenario, seconds in sorted(times.items(), key=lambda each: -sum(each[1])):
        print(f"  {scenario:24}{len(seconds):4} cases {sum(seconds):6.2f} s")
    inside = sum(map(sum, times.values()))
    print(f"start to exit: {whole:.1f} s (target: under {TARGET_SECONDS} s)")
    print(f"against the time inside the cases: {whole / inside:.2f} times")
    return int(whole >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
