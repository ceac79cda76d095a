"""Exercises on timers and errors."""

from dataclasses import replace
from typing import Any

from rdmalab.course.exercise import exercise, expect
from rdmalab.devices import Device
from rdmalab.spec import timers
from rdmalab.spec.statuses import Status
from rdmalab.verbs import Completion, QpConfig, connect, transfer
from rdmalab.verbs.waiting import until


@exercise(
    hint="There are `retry_cnt + 1` tries, and each takes `4.096e-6 * 2**code` seconds.",
    solution="""
    def timeout_for(seconds, retry_cnt):
        tries = retry_cnt + 1
        return max(code for code in range(1, 32) if tries * 4.096e-6 * 2**code <= seconds)
    """,
)
def timeout_for(answer: Any, nic: Device) -> str:
    for seconds, retry_cnt in ((10, 7), (8, 7), (3, 1), (60, 3), (1, 0)):
        code, case = answer(seconds, retry_cnt), f"For {seconds} s and retry_cnt={retry_cnt}"
        expect(code in range(1, 32), f"{case} you return {code!r}. A finite timeout is a code from 1 to 31.")
        total = timers.retry_exhaustion(code, retry_cnt)
        spent = f"{case} you chose {code}, with which {retry_cnt + 1} tries take {total:.3g} s"
        expect(total <= seconds, f"{spent}: too long.")
        expect(2 * total > seconds, f"{spent}. A larger code would still fit.")
    return "A device may take up to four times as long, and ignores codes below its floor."


@exercise(
    hint="A cause is neither a success nor a flush. It need not be the first failure that you poll, "
    "because the receive queue is flushed too.",
    solution="""
    from rdmalab.spec.statuses import Status


    def causes(completions):
        harmless = (Status.SUCCESS, Status.WR_FLUSH_ERR)
        return {each.qp_num: each.wr_id for each in completions if each.status not in harmless}
    """,
)
def causes(answer: Any, nic: Device) -> str:
    story = [
        (17, Status.SUCCESS),
        (18, Status.WR_FLUSH_ERR),
        (17, Status.REM_ACCESS_ERR),
        (19, Status.SUCCESS),
        (17, Status.WR_FLUSH_ERR),
        (18, Status.RETRY_EXC_ERR),
        (20, Status.WR_FLUSH_ERR),
    ]
    given = answer([Completion(wr_id, status, 0, qp_num) for wr_id, (qp_num, status) in enumerate(story)])
    expect(isinstance(given, dict), f"Return a dict, not {type(given).__name__}.")
    for wr_id in given.values():
        expect(wr_id in range(len(story)), f"{wr_id!r} is not the `wr_id` of any completion.")
        status = story[wr_id][1]
        expect(status not in (Status.SUCCESS, Status.WR_FLUSH_ERR), f"You blame a {status.name}.")
    expect(
        given == {17: 2, 18: 5},
        f"Two QPs have a cause, a REM_ACCESS_ERR and a RETRY_EXC_ERR. You found {given}.",
    )
    return "One QP had only flushes. Its cause is in another CQ, or in an asynchronous event."


@exercise(
    needs="rc",
    hint="From ERR a QP can only go to RESET. Both QPs are in ERR, and each needs the other's `.address`.",
    solution="""
    def recover(local, qp, remote, peer):
        local.move_qp(qp, "RESET")
        remote.move_qp(peer, "RESET")
        local.connect(qp, peer.address)
        remote.connect(peer, qp.address)
    """,
)
def recover(answer: Any, nic: Device) -> str:
    with nic.ends("rc") as (local, remote):
        qp, peer = connect(local, remote, QpConfig(timeout=16, retry_cnt=1))
        source, target = local.register(local.map(8)), remote.register(remote.map(8))
        local.post_write(qp, source, replace(target, rkey=target.rkey ^ 0x5A))
        local.wait(qp.send_cq, check=False)
        until(lambda: remote.qp_state(peer) == "ERR", 1)
        answer(local, qp, remote, peer)
        for name, state in (("qp", local.qp_state(qp)), ("peer", remote.qp_state(peer))):
            expect(state == "RTS", f"`{name}` is in {state}, not RTS.")
        transfer(local, remote, (qp, peer), "write", source, target)
    return "Between two hosts, the ends must agree on this over another channel, and should take new PSNs."
