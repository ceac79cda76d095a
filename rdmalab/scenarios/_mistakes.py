"""The mistakes that `Errors` makes: how each is made, and what should follow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from rdmalab.devices import End
from rdmalab.spec.access import Access
from rdmalab.verbs import Qp, QpConfig, Region, Span, e, pv
from rdmalab.verbs.compat import free_requests
from rdmalab.verbs.failures import attempting

BAD_REQUEST = 1
# A wrong tag on the right index: unlike a random number, it cannot name someone else's memory.
_WRONG_TAG = 0x5A


@dataclass(frozen=True)
class Stage:
    """A healthy connection, with a registered buffer on each end."""

    local: End
    remote: End
    qp: Qp
    peer: Qp
    source: Region
    target: Region

    def write(self, source: Span | None = None, target: Span | None = None) -> None:
        self.local.post_write(self.qp, source or self.source, target or self.target, wr_id=BAD_REQUEST)

    def send(self, into: Span | None) -> None:
        if into is not None:
            self.remote.post_recv(self.peer, into, wr_id=BAD_REQUEST)
        self.local.post_send(self.qp, self.source, wr_id=BAD_REQUEST)


@dataclass(frozen=True)
class Mistake:
    """`statuses` are the requester's, of which a device may give any. The responder's QP is expected
    to break where it has a `responder_status` on its receive, or else `events` to tell it."""

    story: str
    make: Callable[[Stage], None]
    statuses: tuple[str, ...]
    responder_status: str | None = None
    events: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    requester: QpConfig = QpConfig()  # noqa: RUF009 (frozen)
    responder: QpConfig = QpConfig()  # noqa: RUF009

    @property
    def breaks_responder(self) -> bool:
        return bool(self.responder_status or self.events)


def _write_to_read_only(stage: Stage) -> None:
    stage.write(target=stage.remote.register(stage.remote.map(stage.target.length), Access.REMOTE_READ))


def _misaligned_atomic(stage: Stage) -> None:
    counter = stage.remote.register(stage.remote.map(16), Access.LOCAL_WRITE | Access.REMOTE_ATOMIC)
    stage.local.post_fetch_add(stage.qp, stage.source.span(0, 8), counter.span(4, 8), 1, wr_id=BAD_REQUEST)


def _write_to_dead_peer(stage: Stage) -> None:
    stage.remote.move_qp(stage.peer, "RESET")
    stage.write()


def _write_in_error_state(stage: Stage) -> None:
    stage.local.move_qp(stage.qp, "ERR")
    stage.write()


def _bind_twice(end: End, qp: Qp) -> None:
    region = end.register(end.map(4096), Access.LOCAL_WRITE | Access.MW_BIND)
    with attempting("bind a type 2 window"):
        window = pv.MW(end.pd, e.IBV_MW_TYPE_2)
        end.on_close(window.close)
        for wr_id in (0, BAD_REQUEST):
            request = pv.SendWR(wr_id, e.IBV_WR_BIND_MW)
            info = pv.MWBindInfo(end.raw(region), region.address, region.length, e.IBV_ACCESS_REMOTE_READ)
            request.set_bind_wr(window, info)
            end.raw(qp).post_send(request)
            free_requests(request)
            if wr_id != BAD_REQUEST:
                end.wait(qp.send_cq)


_DENIED = ("QP_ACCESS_ERR",)

MISTAKES = {
    "bad-lkey": Mistake(
        "write from a buffer with a wrong lkey",
        lambda s: s.write(source=replace(s.source, lkey=s.source.lkey ^ _WRONG_TAG)),
        ("LOC_PROT_ERR",),
    ),
    "local-overrun": Mistake(
        "write from one byte beyond the local MR",
        lambda s: s.write(source=s.source.span(1, s.source.length)),
        ("LOC_PROT_ERR",),
    ),
    "bad-rkey": Mistake(
        "write with a wrong rkey",
        lambda s: s.write(target=replace(s.target, rkey=s.target.rkey ^ _WRONG_TAG)),
        ("REM_ACCESS_ERR",),
        events=_DENIED,
    ),
    "remote-overrun": Mistake(
        "write to one byte beyond the remote MR",
        lambda s: s.write(target=s.target.span(1, s.target.length)),
        ("REM_ACCESS_ERR",),
        events=_DENIED,
    ),
    "mr-lacks-access": Mistake(
        "write to an MR without REMOTE_WRITE", _write_to_read_only, ("REM_ACCESS_ERR",), events=_DENIED
    ),
    # The specification calls this an invalid request; NICs are reported to give either.
    "qp-lacks-access": Mistake(
        "write through a QP without REMOTE_WRITE",
        Stage.write,
        ("REM_INV_REQ_ERR", "REM_ACCESS_ERR"),
        events=("QP_REQ_ERR", "QP_ACCESS_ERR"),
        responder=QpConfig(access=Access.REMOTE_READ),
    ),
    "misaligned-atomic": Mistake(
        "fetch-and-add at an address that is no multiple of 8",
        _misaligned_atomic,
        ("REM_INV_REQ_ERR",),
        events=("QP_REQ_ERR", "QP_ACCESS_ERR"),
        needs=("atomics",),
    ),
    "short-receive": Mistake(
        "send more than the receive holds",
        lambda s: s.send(into=s.target.span(0, s.target.length // 2)),
        ("REM_INV_REQ_ERR",),
        responder_status="LOC_LEN_ERR",
    ),
    "bad-receive-key": Mistake(
        "send into a receive with a wrong lkey",
        lambda s: s.send(into=replace(s.target, lkey=s.target.lkey ^ _WRONG_TAG)),
        ("REM_OP_ERR",),
        responder_status="LOC_PROT_ERR",
    ),
    "no-receive": Mistake(
        "send with no receive posted",
        lambda s: s.send(into=None),
        ("RNR_RETRY_EXC_ERR",),
        requester=QpConfig(rnr_retry=1),
    ),
    "dead-peer": Mistake(
        "write to a QP that was reset",
        _write_to_dead_peer,
        ("RETRY_EXC_ERR",),
        requester=QpConfig(timeout=12, retry_cnt=0),
    ),
    "window-in-use": Mistake(
        "bind a type 2 window that is already bound",
        lambda s: s.local.call(_bind_twice, s.qp),
        ("MW_BIND_ERR",),
        needs=("windows",),
    ),
    "post-after-error": Mistake(
        "write on a QP that was moved to ERR", _write_in_error_state, ("WR_FLUSH_ERR",)
    ),
}
