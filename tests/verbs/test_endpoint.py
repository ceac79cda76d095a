import errno
import mmap
import pickle
import struct
from dataclasses import replace

import pytest

from rdmalab.errors import BadInput, DeadlineExceeded
from rdmalab.spec import mkey
from rdmalab.spec.access import Access
from rdmalab.verbs import (
    CompletionFailed,
    FirmwareRefused,
    QpConfig,
    Refused,
    connect,
    source_and_destination,
    transfer,
)


@pytest.fixture
def ends(nic):
    with nic.ends() as pair:
        yield pair


@pytest.fixture
def end(ends):
    return ends[0]


def registered(end, size, access=0xF):
    buffer = end.map(size)
    return buffer, end.register(buffer, access)


@pytest.mark.parametrize(
    ("transport", "op"),
    [(kind, op) for kind in ("rc", "dc") for op in ("send", "read", "write")]
    + [("uc", "send"), ("uc", "write")],
)
def test_each_transport_carries_its_operations(ends, transport, op):
    qps = connect(*ends, QpConfig(transport))
    sender, receiver = source_and_destination(op, *ends)
    (source, source_region), (target, target_region) = registered(sender, 9000), registered(receiver, 9000)
    sender.fill(source, 5)
    receiver.guard(target)
    transfer(*ends, qps, op, source_region, target_region)
    assert receiver.verify(target, 5).ok


@pytest.mark.parametrize(("transport", "header"), [("rc", 0), ("ud", 40), ("dc", 0)])
@pytest.mark.parametrize("inline", [False, True])
def test_a_gathered_send_carries_its_immediate(ends, transport, header, inline):
    local, remote = ends
    qp, peer = connect(*ends, QpConfig(transport, max_sge=2, max_inline=32))
    (source, region), (target, target_region) = registered(local, 8), registered(remote, 48)
    local.write(source, b"abcdefgh")
    remote.post_recv(peer, target_region, wr_id=7)
    local.post_send(qp, [region.span(4), region.span(0, 4)], imm=0x80000102, inline=inline)
    [received] = remote.wait(peer.recv_cq)
    assert (received.wr_id, received.imm, received.byte_len) == (7, 0x80000102, header + 8)
    assert remote.read(target, header, 8) == b"efghabcd"


@pytest.mark.parametrize("transport", ["rc", "dc"])
def test_atomics_return_the_old_value(ends, transport):
    local, remote = ends
    qp, _ = connect(*ends, QpConfig(transport))
    (old, into), (_, counter) = registered(local, 16), registered(remote, 8)
    same_either_way_round = 0x0100000000000001
    local.post_fetch_add(qp, into.span(0, 8), counter, same_either_way_round)
    local.post_compare_swap(qp, into.span(8), counter, same_either_way_round, 0)
    local.wait(qp.send_cq, 2)
    assert struct.unpack("2Q", local.read(old)) == (0, same_either_way_round)


def test_a_bad_rkey_fails_the_request_and_tells_the_responder(ends):
    local, remote = ends
    qp, peer = connect(*ends)
    (_, here), (_, there) = registered(local, 8), registered(remote, 8, Access.LOCAL_WRITE)
    local.post_write(qp, here, there)
    with pytest.raises(CompletionFailed, match="REM_ACCESS_ERR") as failed:
        local.wait(qp.send_cq)
    assert pickle.loads(pickle.dumps(failed.value)).completion.status == 10
    assert local.qp_state(qp) == "ERR"
    [event] = remote.async_events(5)
    assert (event.name, event.subject) == ("QP_ACCESS_ERR", peer)
    assert remote.async_events() == []


def test_qp_attributes_reach_the_device_and_survive_a_reset(ends):
    local, _ = ends
    qp, peer = connect(*ends, QpConfig(timeout=20, retry_cnt=2, rnr_retry=3, min_rnr_timer=4))
    local.move_qp(qp, "RESET")
    assert local.qp_state(local.connect(qp, peer.address, to="RTR")) == "RTR"
    attributes = local.query_qp(local.connect(qp, peer.address))
    assert [attributes[name] for name in ("state", "timeout", "retry_cnt", "rnr_retry")] == ["RTS", 20, 2, 3]


def test_a_wait_ends_at_its_deadline(end):
    with pytest.raises(DeadlineExceeded, match="0 of 1 completions"):
        end.wait(end.create_cq(), timeout=0.01)


def test_an_unacknowledged_event_does_not_hang_the_teardown(end):
    channel = end.create_channel()
    cq = end.create_cq(4, channel)
    qp = end.create_qp(send_cq=cq)
    _, region = registered(end, 8)
    end.arm(cq)
    end.post_write(end.connect(qp, qp.address), region, region)
    assert end.get_event(channel, 5) == cq
    with pytest.raises(BadInput, match="1 are owed"):
        end.ack(cq, 2)
    end.close()
    assert "closed" in repr(end)


def test_verify_counts_wrong_bytes_and_changed_guards(end):
    buffer = end.map(100)
    pieces = [(60, 20), (10, 20)]
    end.fill(buffer, 1, pieces)
    end.write(buffer, b"\0\0", 11)
    end.write(buffer, b"\0", 40)
    end.raw(buffer).view(buffer.address - 1, 102)[[0, -1]] = 0
    found = end.verify(buffer, 1, pieces)
    assert (found.checked, found.wrong, found.first_wrong, found.guards_changed) == (40, 2, 21, 3)


def test_a_buffer_is_aligned_as_asked_and_untouched(end):
    buffer = end.map(3 * mmap.PAGESIZE, align=1 << 21, offset=5, small_pages=True)
    assert buffer.address % (1 << 21) == 5
    assert end.resident_pages(buffer) == 0


@pytest.mark.parametrize("at", [None, 1 << 35])
def test_discarding_takes_pages_from_the_nic(end, at):
    buffer = end.map(mmap.PAGESIZE, at=at)
    [region] = end.register_counted([buffer], Access.LOCAL_WRITE, "explicit")
    end.prefetch(region)
    end.discard(buffer)
    assert (end.paging().prefetched, end.paging().invalidated, end.resident_pages(buffer)) == (1, 1, 0)


def test_a_strided_key_gathers_a_column(ends):
    local, remote = ends
    (source, region), (target, target_region) = registered(local, 12), registered(remote, 3)
    local.write(source, b"abcdefghijkl")
    transfer(
        *ends, connect(*ends), "write", local.interleaved_key([(region.span(1, 1), 3)], 3), target_region
    )
    assert remote.read(target) == b"bfj"


def test_a_refused_mailbox_keeps_its_status_and_syndrome(end):
    _, region = registered(end, 8)
    mailbox = mkey.create_mkey_in("klm", [mkey.Entry(8, region.lkey, region.address)], pd=0xFFFFFE)
    with pytest.raises(FirmwareRefused) as refused:
        end.key_from_mailbox(mailbox, 8)
    assert refused.value.status and refused.value.syndrome
    assert refused.value.errno == errno.EREMOTEIO


def test_a_refused_verb_carries_its_errno(end):
    with pytest.raises(Refused, match=r"register 8 bytes of pinned memory.*EINVAL") as refused:
        end.register(end.map(8), Access.REMOTE_WRITE)
    assert pickle.loads(pickle.dumps(refused.value)).errno == errno.EINVAL


def test_mistakes_that_would_crash_c_are_bad_input(ends):
    local, _ = ends
    qp, peer = connect(*ends, QpConfig(max_inline=32))
    buffer, region = registered(local, 8)
    gone = local.map(8)
    local.release(gone)
    mistakes = {
        "other end": lambda: local.post_recv(peer, region),
        "was released": lambda: local.fill(gone),
        "leave the buffer": lambda: local.read(buffer, 4, 1 << 30),
        "inline data must lie": lambda: local.post_send(qp, replace(region, address=16), inline=True),
        "registered memory": lambda: local.post_send(qp, buffer),
        "does not fit": lambda: connect(*ends, QpConfig(timeout=300)),
        "expected a Cq": lambda: local.poll(qp),
        "still used by": lambda: local.release(qp.send_cq),
        "Did you mean signaled": lambda: local.post_send(qp, region, signalled=False),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(BadInput, match=message):
            mistake()
    local.close()
    with pytest.raises(BadInput, match="closed"):
        local.post_send(qp, region)


def test_a_wqe_that_claims_more_segments_than_it_has_fails_cleanly(end):
    def build(qp_num):
        return struct.pack(">IIB2xBI", 0x25, qp_num << 8 | 63, 0, 0x08, 0xBAD00)

    with pytest.raises(CompletionFailed):
        end.run_wqe(build)
    with pytest.raises(BadInput, match="a WQE is 16 to 1008 bytes"):
        end.run_wqe(lambda _: None)
    assert "0 objects" in repr(end)


def test_a_failing_callback_runs_first_and_stops_no_release(end):
    address = 1 << 35
    raw = end.raw(end.map(8, at=address))
    end.on_close(lambda: 1 / raw.view(address, 1).tolist()[0])
    with pytest.raises(ZeroDivisionError):
        end.close()
    assert raw.size == 0
