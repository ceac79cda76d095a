"""The kit's timed loops against bare hand-written pyverbs loops, and both against perftest.

Run it with `.venv/bin/python benchmarks/loops.py [DEVICE]`.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import rdmalab
from rdmalab.devices import Device
from rdmalab.scenarios import Bandwidth, Latency
from rdmalab.verbs import QpConfig, connect, e, pv

PAIRS = 21
SIZE, DEPTH = 8, 64
ITERATIONS, WARMUP, MESSAGES = 2000, 50, 8192
TARGET = 1.1


@contextmanager
def raw_queue(nic: Device, opcode: int) -> Iterator[tuple[Any, Any, Any]]:
    with nic.ends("rc") as (local, remote):
        qp, _ = connect(local, remote, QpConfig(send_depth=DEPTH, scatter_to_cqe=True))
        here, there = (end.register(end.map(SIZE)) for end in (local, remote))
        request = pv.SendWR(opcode=opcode, num_sge=1, sg=[pv.SGE(here.address, SIZE, here.lkey)])
        request.set_wr_rdma(there.rkey, there.address)
        yield local.raw(qp).post_send, local.raw(qp.send_cq).poll, request


def bare_latency_us(nic: Device) -> float:
    """No deadline, and no look at the status."""
    clock, times = time.perf_counter_ns, []
    with raw_queue(nic, e.IBV_WR_RDMA_READ) as (post, poll, request):
        for _ in range(WARMUP + ITERATIONS):
            start = clock()
            post(request)
            while not poll(1)[0]:
                pass
            times.append(clock() - start)
    return statistics.median(times[WARMUP:]) / 1000


def bare_message_us(nic: Device) -> float:
    times = []
    with raw_queue(nic, e.IBV_WR_RDMA_WRITE) as (post, poll, request):
        for _ in range(3):
            room, start = DEPTH, time.perf_counter_ns()
            for _ in range(MESSAGES):
                while not room:
                    room += poll(DEPTH)[0]
                post(request)
                room -= 1
            while room < DEPTH:
                room += poll(DEPTH)[0]
            times.append(time.perf_counter_ns() - start)
    return statistics.median(times) / MESSAGES / 1000


def compare(title: str, kit: Callable[[str], float], bare: Callable[[], float]) -> None:
    pairs = [(kit("pyverbs"), bare()) for _ in range(PAIRS)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    low, ratio, high = statistics.quantiles([a / b for a, b in pairs], n=4)
    native = statistics.median(kit("perftest") for _ in range(3))
    print(f"{title}: kit {ours:.2f} µs, bare loop {theirs:.2f} µs, perftest {native:.2f} µs")
    print(f"  kit / bare: {ratio:.3f} (quartiles {low:.3f} to {high:.3f}; target: at most {TARGET})")


def main(device: str = "virtual") -> None:
    nic = rdmalab.open(device)
    latency = Latency(op="read", size=(SIZE,), iterations=ITERATIONS, warmup=WARMUP)
    stream = Bandwidth(op="write", size=(SIZE,), depth=DEPTH, rounds=3, round_time=1)
    print(f"{nic!r}: medians of {PAIRS} interleaved pairs")
    compare(
        "8-byte read, post to completion",
        lambda engine: latency.replace(engine=engine).run(nic).metrics["latency_us"],
        lambda: bare_latency_us(nic),
    )
    compare(
        "8-byte writes at depth 64, a message",
        lambda engine: 1 / stream.replace(engine=engine).run(nic).metrics["rate_mops"],
        lambda: bare_message_us(nic),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
