"""Each lesson's time and memory on the virtual NIC, and a class of ten at once.

The peer is a kernel that only imports pandas and draws one matplotlib chart. Times run from the
kernel's start to its last cell. Memory is the peak of the kernel and its children together.
Run: .venv/bin/python benchmarks/lessons.py [NUMBER... | class]
"""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
import psutil
from nbclient import NotebookClient

LESSONS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
MOST_SECONDS, MOST_MEGABYTES = 20, 500
LEARNERS, CLASS_LESSON = 10, LESSONS[5]
PEER = "import pandas\npandas.Series(range(9)).plot()"
# The lesson posts the same writes each time, so a kernel that saw another's would count more.
WRITES_SEEN = """
import rdmalab.counters
print(rdmalab.counters.read_port(nic.name).set_index("counter").value["rx_write_requests"])
"""


@dataclass
class Run:
    seconds: float = 0
    cpu_seconds: float = 0
    megabytes: float = 0
    last_output: str = ""


def own_bytes(process: psutil.Process) -> int:
    if process.cmdline() != process.parent().cmdline():
        return process.memory_info().rss
    # A fork shares most pages with its parent. One that is about to call exec, as under vfork, shares all.
    return 0 if process.parent().status() == psutil.STATUS_DISK_SLEEP else process.memory_full_info().uss


def watch(run: Run, done: threading.Event) -> None:
    cpu = {}
    while not done.wait(0.05):
        resident = 0
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                resident += own_bytes(process)
                cpu[process.pid] = sum(process.cpu_times()[:2])
        run.megabytes, run.cpu_seconds = max(run.megabytes, resident / 1e6), sum(cpu.values())


def execute(path: Path | None, last_cell: str = "pass") -> Run:
    notebook = nbformat.read(path, as_version=4) if path else nbformat.v4.new_notebook()
    notebook.cells.append(last := nbformat.v4.new_code_cell(last_cell))
    run, done, started = Run(), threading.Event(), time.perf_counter()

    def note_time(**_: Any) -> None:
        run.seconds = time.perf_counter() - started

    threading.Thread(target=watch, args=(run, done), daemon=True).start()
    client = NotebookClient(notebook, timeout=300, startup_timeout=300, on_cell_executed=note_time)
    client.execute(stderr=subprocess.DEVNULL)
    done.set()
    run.last_output = "".join(output.get("text", "") for output in last.outputs).strip()
    return run


def each_lesson(paths: list[Path]) -> bool:
    peer, within = execute(None, PEER), True
    print(f"{'':32}{'seconds':>8}{'× peer':>8}{'CPU s':>8}{'MB':>8}{'× peer':>8}")
    for path in [None, *paths]:
        run = execute(path) if path else peer
        within &= run.seconds < MOST_SECONDS and run.megabytes < MOST_MEGABYTES
        print(
            f"{path.stem if path else 'pandas and one chart (peer)':32}"
            f"{run.seconds:8.1f}{run.seconds / peer.seconds:8.1f}{run.cpu_seconds:8.1f}"
            f"{run.megabytes:8.0f}{run.megabytes / peer.megabytes:8.1f}",
            flush=True,
        )
    return within


def whole_class() -> bool:
    alone = execute(CLASS_LESSON, WRITES_SEEN)
    with ProcessPoolExecutor(LEARNERS) as pool:
        runs = list(pool.map(execute, [CLASS_LESSON] * LEARNERS, [WRITES_SEEN] * LEARNERS))
    slowest, seen = max(run.seconds for run in runs), [run.last_output for run in runs]
    print(
        f"{LEARNERS} kernels run {CLASS_LESSON.stem} at once on {os.cpu_count()} cores: {slowest:.1f} s, "
        f"{slowest / alone.seconds:.1f} times one alone, and {sum(run.megabytes for run in runs):.0f} MB.\n"
        f"Writes counted by a kernel alone: {alone.last_output}. By each of the class: {', '.join(seen)}."
    )
    return int(alone.last_output) > 0 and set(seen) == {alone.last_output}


def main(words: list[str]) -> int:
    os.environ["RDMALAB_DEVICE"] = "virtual"
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    paths = [LESSONS[int(word)] for word in words if word != "class"] if words else LESSONS
    verdicts = [each_lesson(paths)] if paths else []
    verdicts += [whole_class()] if "class" in words or not words else []
    print("Every target is met." if all(verdicts) else "A target is missed.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
