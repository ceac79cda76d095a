"""Completion errors, provoked one at a time, and all that follows each."""

from __future__ import annotations

import errno
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import pandas as pd

from rdmalab.charts import Grid
from rdmalab.devices import Device
from rdmalab.results import Result
from rdmalab.scenarios import Scenario, param
from rdmalab.scenarios._evidence import PortChanges, check_outcome, each_supported, watching_ports
from rdmalab.scenarios._mistakes import BAD_REQUEST, MISTAKES, Mistake, Stage
from rdmalab.spec.statuses import Status, explain
from rdmalab.verbs import Completion, NotSupported, QpConfig, Refused, connect
from rdmalab.verbs.waiting import until

MistakeName = Literal[
    "bad-lkey",
    "local-overrun",
    "bad-rkey",
    "remote-overrun",
    "mr-lacks-access",
    "qp-lacks-access",
    "misaligned-atomic",
    "short-receive",
    "bad-receive-key",
    "no-receive",
    "dead-peer",
    "window-in-use",
    "post-after-error",
    "cq-overrun",
]

_SIZE = 256
_EVENT_SECONDS = 1.0
_ASPECTS = {
    "status": "requester's\nstatus",
    "flushed": "requests\nflushed",
    "requester": "requester's\nQP",
    "responder": "responder's\nQP",
    "responder_status": "responder's\nstatus",
    "event": "async\nevent",
}


@dataclass(frozen=True)
class Errors(Scenario):
    """Make a mistake on a healthy RC connection, and see the status, flushes, QP states, events and counters.

    Two good writes follow the bad request, one of them unsignalled, and the requester has a receive posted.
    """

    mistake: tuple[MistakeName, ...] = param(get_args(MistakeName), "What to get wrong, each on new QPs")

    @classmethod
    def variants(cls) -> list[Self]:
        return cls.grid(mistake=get_args(MistakeName))

    def measure(self, nic: Device, result: Result) -> None:
        outcomes: list[dict[str, Any]] = []
        completions: list[dict[str, Any]] = []
        moved: list[pd.DataFrame] = []

        def provoke(name: str) -> None:
            if name == "cq-overrun":
                outcomes.append({"mistake": name, **_overrun_cq(nic, result)})
                return
            mistake = MISTAKES[name]
            with nic.ends("rc", *mistake.needs) as (local, remote):
                qps = connect(local, remote, mistake.requester, mistake.responder)
                source, target = local.register(local.map(_SIZE)), remote.register(remote.map(_SIZE))
                with watching_ports(nic, local, remote) as ports:
                    seen, queues = _make(mistake, Stage(local, remote, *qps, source, target))
            _judge(result, name, seen)
            if queues:
                _judge_counters(result, name, seen["status"], ports)
            outcomes.append({"mistake": name, "story": mistake.story, **seen})
            completions.extend(_rows(name, queues))
            moved.append(ports.moved.assign(mistake=name))

        each_supported(result, self.mistake, provoke)
        result.add_table("outcomes", outcomes)
        result.add_table("completions", completions, show=len(self.mistake) == 1 and bool(completions))
        if moved:
            result.counters = pd.concat(moved, ignore_index=True)
        result.add_table("grid", [_cell(row, key) for row in outcomes for key in _ASPECTS if key in row])
        result.charts.append(
            Grid("grid", row="mistake", column="aspect", text="text", title="What follows each mistake")
        )


def _make(mistake: Mistake, stage: Stage) -> tuple[dict[str, Any], dict[str, list[Completion]]]:
    local, remote, qp, peer = stage.local, stage.remote, stage.qp, stage.peer
    local.post_recv(qp, stage.source, wr_id=BAD_REQUEST + 3)
    try:
        mistake.make(stage)
    except NotSupported:
        raise
    except Refused as refused:
        return {"status": errno.errorcode.get(refused.errno, str(refused))}, {}
    local.post_write(qp, stage.source, stage.target, wr_id=BAD_REQUEST + 1, signaled=False)
    local.post_write(qp, stage.source, stage.target, wr_id=BAD_REQUEST + 2)

    (bad,) = local.wait(qp.send_cq, check=False)
    sends: list[Completion] = []
    receives: list[Completion] = []
    theirs: list[Completion] = []

    def settled() -> bool:
        sends.extend(local.poll(qp.send_cq))
        receives.extend(local.poll(qp.recv_cq))
        theirs.extend(remote.poll(peer.recv_cq))
        broken = not mistake.breaks_responder or remote.qp_state(peer) == "ERR"
        return broken and len(sends + receives) == 3 and len(theirs) >= bool(mistake.responder_status)

    until(settled, _EVENT_SECONDS)
    events = remote.async_events(_EVENT_SECONDS if mistake.events else 0.0)
    seen = {
        "status": bad.status.name,
        "vendor_err": bad.vendor_err,
        "flushed": sum(each.status is Status.WR_FLUSH_ERR for each in sends + receives),
        "requester": local.qp_state(qp),
        "responder": remote.qp_state(peer),
        "responder_status": theirs[0].status.name if theirs else "none",
        "event": next((event.name for event in events if event.subject == peer), "none"),
    }
    return seen, {"requester send": [bad, *sends], "requester receive": receives, "responder receive": theirs}


def _judge(result: Result, name: str, seen: dict[str, Any]) -> None:
    mistake = MISTAKES[name]
    check_outcome(result, name, "requester's status", seen["status"], *mistake.statuses)
    if "flushed" not in seen:  # refused by the library, so the QP never saw it
        return
    result.check_equal(f"{name}: the other three requests are flushed", seen["flushed"], 3)
    responder = "ERR" if mistake.breaks_responder else "RESET" if name == "dead-peer" else "RTS"
    states = f"{seen['requester']}, {seen['responder']}"
    check_outcome(result, name, "requester's and responder's QP states", states, f"ERR, {responder}")
    if mistake.responder_status:
        check_outcome(result, name, "responder's status", seen["responder_status"], mistake.responder_status)
    if mistake.events:
        check_outcome(result, name, "async event", seen["event"], *mistake.events)


def _judge_counters(result: Result, name: str, status: str, ports: PortChanges) -> None:
    claim, telling = f"{name}: a port counter shows it", explain(status).counters
    readable = ports.frame.dropna(subset="change")
    present = [counter for counter in telling if counter in set(readable["counter"])]
    if not present:
        result.cannot_check(claim, f"this device has no counter for {status}")
        return
    risen = [counter for counter in present if counter in set(ports.moved["counter"])]
    result.check(claim, risen, expected=" or ".join(present), seen=", ".join(risen) or "none moved")


def _overrun_cq(nic: Device, result: Result) -> dict[str, Any]:
    with nic.ends("rc") as (local, remote):
        cq = local.create_cq(1)
        writes = cq.depth + 8
        qp, peer = local.create_qp(QpConfig(send_depth=writes), send_cq=cq), remote.create_qp()
        local.connect(qp, remote.connect(peer, qp.address).address)
        source, target = local.register(local.map(_SIZE)), remote.register(remote.map(_SIZE))
        for _ in range(writes):
            local.post_write(qp, source, target)
        # An overrun CQ is not polled: what it holds is undefined.
        events = local.async_events(_EVENT_SECONDS)
        if not any(event.subject == cq for event in events):
            events += local.async_events(_EVENT_SECONDS)
        event = next((event.name for event in events if event.subject == cq), "none")
        check_outcome(result, "cq-overrun", "async event", event, "CQ_ERR")
        return {
            "story": "complete more writes than the CQ holds, and never poll",
            "requester": local.qp_state(qp),
            "responder": remote.qp_state(peer),
            "event": event,
        }


def _rows(name: str, queues: dict[str, list[Completion]]) -> list[dict[str, Any]]:
    return [
        {
            "mistake": name,
            "queue": queue,
            "wr_id": wc.wr_id,
            "status": wc.status.name,
            "vendor_err": wc.vendor_err,
        }
        for queue, completions in queues.items()
        for wc in completions
    ]


def _cell(outcome: dict[str, Any], key: str) -> dict[str, str]:
    text = str(outcome[key])
    quiet = text in ("none", "RTS", "RESET", "SUCCESS", "0")
    return {
        "mistake": outcome["mistake"],
        "aspect": _ASPECTS[key],
        "status": "ok" if quiet else "error",
        "text": text if text == "CQ_ERR" else text.removesuffix("_ERR"),
    }
