"""How long the default `rdmalab check` takes, against the same cases run in one process.

Run it with `.venv/bin/python benchmarks/check.py [DEVICE]`.
"""

import json
import statistics
import subprocess
import sys
import time
from collections import Counter

import rdmalab
from rdmalab.runs.check import all_cases
from rdmalab.runs.check.worker import judge

ROUNDS = 3
TARGET_SECONDS = 30


def main(device: str = "virtual") -> None:
    nic, cases = rdmalab.open(device), all_cases()
    command = [sys.executable, "-m", "rdmalab", "check", "--json", "--device", device]
    whole, bare = [], []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
        whole.append(time.perf_counter() - start)
        start = time.perf_counter()
        for case in cases:
            judge(case.scenario, nic)
        bare.append(time.perf_counter() - start)

    seconds, counts = Counter[str](), Counter[str]()
    for outcome in report["cases"]:
        seconds[outcome["scenario"]] += outcome["seconds"]  # type: ignore[assignment]
        counts[outcome["scenario"]] += 1
    print(f"{nic!r}: {report['summary']}")
    for scenario, spent in seconds.most_common():
        print(f"  {scenario:24}{counts[scenario]:4} cases {spent:6.2f} s")
    command_s, bare_s = statistics.median(whole), statistics.median(bare)
    print(f"rdmalab check, start to exit: {command_s:.1f} s (target: under {TARGET_SECONDS} s)")
    print(f"the same cases in one process: {bare_s:.1f} s; ratio {command_s / bare_s:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
