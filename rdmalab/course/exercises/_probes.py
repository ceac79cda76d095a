"""Single transfers with which checkers try a learner's key."""

from typing import Any

from rdmalab.course.exercise import expect
from rdmalab.devices import End
from rdmalab.verbs import Key, Region, Span, connect


def holding(end: End, data: bytes) -> Region:
    buffer = end.map(len(data))
    end.write(buffer, data)
    return end.register(buffer)


def read_through(local: End, remote: End, span: Span) -> bytes | None:
    """None if the read fails. That ends its connection, so each read has its own."""
    qp, peer = connect(local, remote)
    inbox = local.map(span.length)
    local.post_read(qp, local.register(inbox), span)
    [completion] = local.wait(qp.send_cq, check=False)
    local.release(qp)
    remote.release(peer)
    return local.read(inbox) if completion.ok else None


def as_key(answer: Any) -> Key:
    expect(isinstance(answer, Key), f"Return the key itself, not {type(answer).__name__}.")
    return answer
