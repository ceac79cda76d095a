"""Exercises on measuring."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from rdmalab.course.calls import Call, Watched
from rdmalab.course.exercise import exercise, expect
from rdmalab.devices import Device
from rdmalab.verbs import QpConfig, connect


@exercise(
    hint="Of `n` samples, `n * (100 - rank) / 100` lie beyond the percentile.",
    solution="""
    import numpy as np


    def percentile(samples, rank):
        if len(samples) * (100 - rank) / 100 < 5:
            return None
        return np.percentile(samples, rank)
    """,
)
def percentile(answer: Any, nic: Device) -> str:
    for count, rank in ((1000, 99), (1000, 99.9), (100, 99), (20, 50), (8, 50), (6000, 99.9), (400, 99)):
        samples = np.arange(count, dtype=float)
        given, beyond = answer(samples, rank), count * (100 - rank) / 100
        case = f"Of {count} samples, {beyond:g} lie beyond p{rank}"
        if beyond < 5:
            expect(given is None, f"{case}. That is too few, yet you return a figure.")
        else:
            expect(given is not None, f"{case}. That is enough, yet you return None.")
            expect(abs(given - np.percentile(samples, rank)) <= 1, f"{case}, and {given} is not that value.")
    return "A p99.9 thus takes 5,000 samples."


@exercise(
    hint="A link of 1 Gb/s carries 1000 bits, or 125 bytes, in a microsecond. Round up.",
    solution="""
    import math


    def depth_for(gbps, round_trip_us, size):
        return math.ceil(gbps * 125 * round_trip_us / size)
    """,
)
def depth_for(answer: Any, nic: Device) -> str:
    for gbps, round_trip_us, size in ((100, 4, 4096), (400, 3, 512), (25, 10, 1 << 20), (8, 2, 1000)):
        in_flight = gbps * 125 * round_trip_us
        given, right = answer(gbps, round_trip_us, size), math.ceil(in_flight / size)
        expect(isinstance(given, Integral), f"A depth is a whole number, not {given!r}.")
        expect(
            given == right,
            f"At {gbps} gigabits a second, a round trip of {round_trip_us} microseconds holds {in_flight} "
            f"bytes. With messages of {size} that takes a depth of {right}, not {given}.",
        )
    return "One large message fills a link that takes hundreds of small ones."


@exercise(
    needs="rc",
    hint="Count what is in flight. Wait for one completion only when that count has reached `depth`, "
    "and for the rest after the loop.",
    solution="""
    def stream(end, qp, source, target, count, depth):
        in_flight = 0
        for _ in range(count):
            if in_flight == depth:
                end.wait(qp.send_cq)
                in_flight -= 1
            end.post_write(qp, source, target)
            in_flight += 1
        end.wait(qp.send_cq, in_flight)
    """,
)
def stream(answer: Any, nic: Device) -> str:
    count, depth = 30, 8
    calls: list[Call] = []
    with nic.ends("rc") as (local, remote):
        qp, _ = connect(local, remote, QpConfig(send_depth=2 * count))
        source, target = local.register(local.map(64)), remote.register(remote.map(64))
        answer(Watched(local, "local", calls), qp, source, target, count, depth)
    in_flight, after_posts = 0, []
    for call in calls:
        in_flight += call.sends - (len(call.result or ()) if call.reaps else 0)
        after_posts += [in_flight] * call.sends
    expect(len(after_posts) == count, f"You post {len(after_posts)} writes, and should post {count}.")
    most = max(after_posts)
    expect(most == depth, f"With depth={depth}, the most that you have in flight is {most}.")
    expect(in_flight == 0, f"You return with {in_flight} writes still in flight.")
    # A `poll` may find all of them done at once, which is not the loop's doing.
    drains = any(call.verb == "wait" for call in calls) and min(after_posts[depth:]) == 1
    expect(not drains, "You let the queue run empty between bursts. Post again as soon as one completes.")
    return "That sliding window is the heart of every bandwidth benchmark."
