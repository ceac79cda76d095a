"""Completion events: when a channel fires, and when it does not."""

from __future__ import annotations

import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from rdmalab.charts import Bars, Timeline
from rdmalab.devices import Device
from rdmalab.progress import track
from rdmalab.results import Result
from rdmalab.scenarios import Scenario, Seconds, param
from rdmalab.scenarios._arming import LANES, Rig, idle_cost, time_writes

# How long an event that is due may take. Only a broken device uses it up.
PATIENCE = 2.0


@dataclass(frozen=True)
class CqArming(Scenario):
    """Arm a send and a receive CQ on one channel, see which events come, and compare sleeping with polling.

    The timeline holds every step of every experiment, at the time that the application saw it.
    """

    rounds: int = param(200, "Writes to time, for polling and for events", min=1, max=1_000_000)
    quiet: Seconds = param("20ms", "How long to wait for an event that should not come", min="1ms", max="1s")

    def measure(self, nic: Device, result: Result) -> None:
        experiments = {
            "one write": self._one_write,
            "a write out, a message in": self._both_directions,
            "arming once": self._arming_once,
            "solicited only": self._solicited_only,
            "the poll-then-arm race": self._race,
            "cost": self._cost,
        }
        timeline: list[dict[str, Any]] = []
        with nic.ends("rc") as (local, remote):
            for name in track(experiments, str):
                with closing(Rig(name, local, remote, timeline)) as rig:
                    experiments[name](rig, result)
        result.add_table("timeline", timeline)
        result.counters = [
            {
                "experiment": name,
                **{
                    column: sum(
                        row["experiment"] == name and row["event"].startswith(event) for row in timeline
                    )
                    for column, event in _COUNTED_STEPS.items()
                },
            }
            for name in list(experiments)[:-1]
        ]
        result.charts += [
            Timeline("timeline", to="to", lanes=LANES, where={"experiment": name}, title=name.capitalize())
            for name in ("a write out, a message in", "the poll-then-arm race")
        ]
        result.charts += [
            Bars("samples", x="wait", y=["latency_us", "cpu_us"], title="One write, from post to completion"),
            Bars("idle", x="wait", y="idle_cpu_pct", title="CPU used while nothing arrives"),
        ]

    def _one_write(self, rig: Rig, result: Result) -> None:
        result.check_equal("A fresh channel is quiet", _state(rig.readable(self.quiet)), "quiet")
        rig.arm(rig.send_cq, rig.recv_cq)
        result.check_equal("Arming alone makes no event", _state(rig.readable(self.quiet)), "quiet")
        rig.write()
        rig.complete(rig.send_cq)
        result.check_equal(
            "After one write the channel is readable", _state(rig.readable(PATIENCE)), "readable"
        )
        time.sleep(self.quiet)  # a stray receive event gets its chance
        result.check_equal("One write: send and receive events", rig.drain(), [1, 0])

    def _both_directions(self, rig: Rig, result: Result) -> None:
        rig.arm_unless_busy()
        rig.write()
        rig.complete(rig.send_cq)
        rig.message_in()
        rig.complete(rig.recv_cq)
        rig.readable(PATIENCE)
        time.sleep(self.quiet)  # an interrupt trails its completion
        answer, events = rig.arm_unless_busy()
        result.check_equal("Arming with events pending reports busy", answer, "busy")
        while not all(events) and rig.local.readable(rig.channel, PATIENCE):
            events = [sum(pair) for pair in zip(events, rig.drain(), strict=True)]
        result.check_equal("A write out and a message in: send and receive events", events, [1, 1])
        result.check_equal("Once they are drained, arming succeeds", rig.arm_unless_busy()[0], "armed")

    def _arming_once(self, rig: Rig, result: Result) -> None:
        rig.arm(rig.send_cq)
        for _ in range(3):
            rig.write()
        rig.complete(rig.send_cq, 3)
        rig.readable(PATIENCE)
        time.sleep(self.quiet)
        result.check_equal("One arming gives one event for three completions", rig.drain()[0], 1)
        rig.write()
        woken = rig.readable(self.quiet)
        rig.complete(rig.send_cq)
        result.check_equal("Without re-arming, a sleeper misses the next completion", _state(woken), "quiet")

    def _solicited_only(self, rig: Rig, result: Result) -> None:
        rig.arm(rig.recv_cq, solicited_only=True)
        rig.message_in()
        rig.complete(rig.recv_cq)
        result.check_equal(
            "Solicited only: a plain message makes no event", _state(rig.readable(self.quiet)), "quiet"
        )
        rig.message_in(solicited=True)
        rig.complete(rig.recv_cq)
        rig.readable(PATIENCE)
        result.check_equal("Solicited only: a solicited message makes one", rig.drain()[1], 1)

    def _race(self, rig: Rig, result: Result) -> None:
        """The message slips in between the last poll and the arming. Verbs promises no event for it."""
        rig.poll(rig.recv_cq)
        rig.message_in()
        time.sleep(self.quiet)  # polling to see it arrive would spoil the race
        rig.arm(rig.recv_cq)
        hidden = rig.readable(self.quiet)
        result.metrics["race_lost"] = int(not hidden)
        result.notes.append(
            "This device hides the poll-then-arm race: arming a CQ that holds a completion fired at once. "
            "Soft-RoCE stays quiet, so a loop that sleeps straight after arming would hang there."
            if hidden
            else "This device loses the poll-then-arm race: arming a CQ that holds a completion fired "
            "nothing, so a loop that sleeps straight after arming would hang. mlx5 hides this bug."
        )
        # The loop that is right everywhere: arm, poll once more, and sleep only if that finds nothing.
        found = rig.poll(rig.recv_cq)
        if not found and rig.readable(PATIENCE):
            found = rig.poll(rig.recv_cq)
        result.check_equal("Polling again after arming finds the completion that slipped in", len(found), 1)
        rig.drain()

    def _cost(self, rig: Rig, result: Result) -> None:
        result.add_table("idle", idle_cost(rig, self.quiet))
        result.samples = time_writes(rig, self.rounds)
        medians = result.samples.groupby("wait").latency_us.median()
        costs = {f"{wait}_latency_us": float(medians[wait]) for wait in ("events", "polling")}
        result.metrics = costs | result.metrics


_COUNTED_STEPS = {"armings": "arm", "completions": "completion", "events": "event", "acks": "ack"}


def _state(readable: bool) -> str:
    return "readable" if readable else "quiet"
