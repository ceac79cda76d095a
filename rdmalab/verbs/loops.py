"""The timed loops. Everything is built first, so that while the clock runs they only post and wait."""

from __future__ import annotations

import itertools
import math
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rdmalab.progress import checkpoint
from rdmalab.verbs.endpoint import Endpoint
from rdmalab.verbs.failures import attempting
from rdmalab.verbs.prepared import SPINS, Op, Requests, keep_spinning, waiter
from rdmalab.verbs.records import Buffer, Channel, Qp, Span


@dataclass(frozen=True)
class Lane:
    """What one end posts, again and again, and how it waits: on a `channel`, or by polling."""

    op: Op
    qp: Qp
    local: Span
    remote: Span
    inline: bool = False
    channel: Channel | None = None
    timeout: float = 10.0


def post_receives(end: Endpoint, qp: Qp, into: Span, count: int) -> None:
    post = end.raw(qp).post_recv
    with Requests() as requests, attempting("post a receive"):
        receive = requests.receive(into)
        for _ in range(count):
            post(receive)


def reap_receives(end: Endpoint, qp: Qp, count: int) -> None:
    wait = waiter(end, qp.recv_cq, most=count)
    while count > 0:
        count -= wait()


@contextmanager
def request_timer(end: Endpoint, lane: Lane, depth: int = 1) -> Iterator[Callable[[int], list[int]]]:
    """A function that times `count` requests from post to completion, in ns, with `depth` in flight."""
    clock, post = time.perf_counter_ns, end.raw(lane.qp).post_send
    wait = waiter(end, lane.qp.send_cq, lane.channel, timeout=lane.timeout)
    with Requests() as requests, attempting(f"post the {lane.op}"):
        request = requests.send(lane.op, [lane.local], lane.remote, inline=lane.inline)

        def one_at_a_time(count: int) -> list[int]:
            times = [0] * count
            for index in range(count):
                start = clock()
                post(request)
                wait()
                times[index] = clock() - start
            return times

        def overlapping(count: int) -> list[int]:
            times, starts = [], deque[int]()
            for index in range(count + depth):
                if index >= depth and starts:
                    wait()
                    times.append(clock() - starts.popleft())
                if index < count:
                    starts.append(clock())
                    post(request)
            return times

        yield one_at_a_time if depth == 1 else overlapping


@contextmanager
def stream_timer(
    end: Endpoint, lane: Lane, depth: int, signal_every: int, batch: int
) -> Iterator[Callable[[int], int]]:
    """A function that keeps the send queue full for `count` requests, and returns the ns for them all.

    `count` is a multiple of `signal_every` and of `batch`, so the last request is signalled.
    """
    clock, post = time.perf_counter_ns, end.raw(lane.qp).post_send
    wait = waiter(end, lane.qp.send_cq, lane.channel, most=depth, timeout=lane.timeout)
    with Requests() as requests, attempting(f"post the {lane.op}"):
        chains = []
        for first in range(1, math.lcm(signal_every, batch) + 1, batch):
            chain = None
            for number in reversed(range(first, first + batch)):
                signaled = number % signal_every == 0
                chain = requests.send(
                    lane.op, [lane.local], lane.remote, signaled=signaled, inline=lane.inline, then=chain
                )
            chains.append(chain)

        def stream(count: int) -> int:
            room = depth
            start = clock()
            for chain in itertools.islice(itertools.cycle(chains), count // batch):
                while room < batch:
                    room += wait() * signal_every
                post(chain)
                room -= batch
            while room < depth:
                room += wait() * signal_every
            return clock() - start

        yield stream


@dataclass(frozen=True)
class Court:
    """One end of a ping-pong. It sends `outbox` along its lane, and is answered into `inbox`."""

    lane: Lane
    outbox: Buffer
    inbox: Buffer
    receive: Span


@dataclass(frozen=True)
class _Strokes:
    hit: Callable[[], None]
    catch: Callable[[], object]
    # What can wait until the clock has stopped.
    recover: Callable[[], None]


@contextmanager
def _strokes(end: Endpoint, court: Court, count: int) -> Iterator[_Strokes]:
    lane, raw = court.lane, end.raw(court.lane.qp)
    post, sent = raw.post_send, waiter(end, lane.qp.send_cq, timeout=lane.timeout)
    with Requests() as requests, attempting(f"post the {lane.op}"):
        request = requests.send(lane.op, [lane.local], lane.remote, inline=lane.inline)
        if lane.op == "send":
            receive = requests.receive(court.receive)
            raw.post_recv(receive)

            def repost() -> None:
                sent()
                raw.post_recv(receive)

            # A spare, so that the next message finds a receive before this end has reposted.
            raw.post_recv(receive)
            yield _Strokes(
                lambda: post(request),
                waiter(end, lane.qp.recv_cq, lane.channel, timeout=lane.timeout),
                repost,
            )
            return

        # A write tells the peer nothing, so it watches the last byte, as perftest does. That byte
        # alternates, and is the pattern's own in the last round.
        outgoing, incoming = (
            memoryview(end.raw(buffer).view(buffer.address + buffer.length - 1, 1))
            for buffer in (court.outbox, court.inbox)
        )
        outgoing[0] ^= 0 if count % 2 else 0x80
        rounds = itertools.count(1)

        def watch() -> None:
            awaited = outgoing[0]
            for _ in SPINS:
                if incoming[0] == awaited:
                    return
            keep_spinning(lambda: incoming[0] == awaited, lane.timeout, "the peer's write")

        def flip() -> None:
            sent()
            if next(rounds) < count:
                outgoing[0] ^= 0x80

        yield _Strokes(lambda: post(request), watch, flip)


def _answer(end: Endpoint, court: Court, count: int, ready: Qp) -> None:
    with _strokes(end, court, count) as strokes:
        catch, hit, recover = strokes.catch, strokes.hit, strokes.recover
        end.post_send(ready, court.lane.local.span(0, 0))
        end.wait(ready.send_cq)
        for _ in range(count):
            catch()
            hit()
            recover()


def ping_pong(
    local: Endpoint, remote: Endpoint, courts: tuple[Court, Court], count: int, ready: tuple[Qp, Qp]
) -> array[int]:
    """The ns of `count` round trips. Both outboxes hold the same bytes.

    A remote end in another process runs its own loop, and says over the `ready` QPs that it has begun.
    One in this process is played by the same thread: a second thread would wait for the GIL instead.
    """
    clock, times = time.perf_counter_ns, array("q", bytes(8 * count))
    with _strokes(local, courts[0], count) as mine:
        hit, catch, recover = mine.hit, mine.catch, mine.recover
        if isinstance(remote, Endpoint):
            with _strokes(remote, courts[1], count) as theirs:
                their_catch, their_hit = theirs.catch, theirs.hit
                for index in range(count):
                    start = clock()
                    hit()
                    their_catch()
                    their_hit()
                    catch()
                    times[index] = clock() - start
                    recover()
                    theirs.recover()
                    checkpoint()
            return times

        local.post_recv(ready[0], courts[0].receive.span(0, 0))
        with remote.meanwhile(_answer, courts[1], count, ready[1]):
            local.wait(ready[0].recv_cq, timeout=courts[0].lane.timeout)
            for index in range(count):
                start = clock()
                hit()
                catch()
                times[index] = clock() - start
                recover()
                checkpoint()
    return times
