"""WQEs written and rung by hand, good ones and malformed ones."""

import struct

import pytest

from rdmalab.spec import mkey, umr
from rdmalab.verbs import e
from rdmalab.verbs.waiting import until
from tests.vnic.bench import endless, memory, statuses
from tests.vnic.by_hand import FETCH_ADD, INLINE, NOP, READ, SEND, UMR, WRITE, SendQueue, data, target, wqe


def test_a_ring_is_served_although_the_program_never_calls_the_library_again(either):
    near, _ = either.connect(send_depth=4)
    (source_buffer, source), (buffer, destination) = memory(either.local, 64), memory(either.remote, 64)
    queue = SendQueue(either.local, near)
    for seed in range(2 * queue.view.blocks + 1):
        either.local.fill(source_buffer, seed)
        queue.post(wqe(WRITE, target(destination), *map(data, source.chunks(3)), flags=0))
        assert until(lambda seed=seed: either.remote.verify(buffer, seed).wrong == 0, 60)


def test_work_rung_by_hand_runs_before_what_the_library_posts_next(bench):
    """An unsignalled UMR on one QP, and at once traffic through its key on another."""
    end, (helper, _) = bench.local, bench.connect()
    bench.connect()
    source, destination = memory(end, 64, seed=1)[1], memory(bench.remote, 64)[1]
    queue = SendQueue(end, helper)
    for _ in range(20):
        key = end.create_free_key("klm", 4)
        entry = mkey.Entry(64, source.lkey, source.address)
        queue.post(umr.umr_wqe(key.lkey, [entry], qpn=0, signalled=False))
        assert bench.write(key.span(0, 64), destination) == "SUCCESS"


def test_a_umr_runs_before_traffic_rung_after_it_on_a_qp_with_a_lower_number(bench):
    end, (near, _) = bench.local, bench.connect()
    helper, _ = bench.connect()
    source, destination = memory(end, 64)[1], memory(bench.remote, 64)[1]
    first, second = SendQueue(end, helper), SendQueue(end, near)
    for _ in range(20):
        key, entry = end.create_free_key("klm", 4), mkey.Entry(64, source.lkey, source.address)
        first.post(umr.umr_wqe(key.lkey, [entry], qpn=0, signalled=False))
        second.post(wqe(WRITE, target(destination), data(key.span(0, 64))))
        assert statuses(end, near.send_cq) == ["SUCCESS"]


def test_a_nop_completes(bench):
    SendQueue(bench.local, bench.connect()[0]).post(wqe(NOP))
    assert bench.outcome() == "SUCCESS"


def inline(count, room):
    return struct.pack(f">I{room}x", INLINE | count)


MALFORMED = {
    "unknown opcode": lambda here, there: wqe(0x77, target(there), data(here)),
    "size 0": lambda here, there: wqe(WRITE, target(there), data(here), size=0),
    "longer than what is posted": lambda here, there: wqe(WRITE, target(there), data(here), size=63),
    "no remote address": lambda *_: wqe(WRITE),
    "no atomic operands": lambda _, there: wqe(FETCH_ADD, target(there)),
    "inline data past its end": lambda _, there: wqe(WRITE, target(there), inline(13, 12)),
    "inline data in a read": lambda _, there: wqe(READ, target(there), inline(8, 12)),
    "a UMR with no context": lambda *_: wqe(UMR, bytes(48)),
}


@pytest.mark.parametrize("flaw", MALFORMED)
def test_a_malformed_wqe_fails_its_qp_and_nothing_else(bench, flaw):
    near, _ = bench.connect()
    here, (buffer, there) = memory(bench.local, 8)[1], memory(bench.remote, 8, seed=2)
    SendQueue(bench.local, near).post(MALFORMED[flaw](here, there))
    assert (bench.outcome(), bench.states()) == ("LOC_QP_OP_ERR", ("ERR", "RTS"))
    assert bench.remote.verify(buffer, 2).ok
    bench.connect()
    assert bench.write(here, there) == "SUCCESS"


def test_a_doorbell_record_beyond_the_queue(bench):
    queue = SendQueue(bench.local, bench.connect()[0])
    queue.post(wqe(NOP), blocks=queue.view.blocks + 1)
    assert bench.outcome() == "LOC_QP_OP_ERR"


def test_a_read_on_uc(bench):
    near, _ = bench.connect("uc")
    here, there = memory(bench.local, 8)[1], memory(bench.remote, 8)[1]
    SendQueue(bench.local, near).post(wqe(READ, target(there), data(here)))
    assert bench.outcome() == "LOC_QP_OP_ERR"


def test_a_byte_count_of_0_means_2_gib(bench):
    near, _ = bench.connect()
    here, there = memory(bench.local, 8)[1], memory(bench.remote, 8)[1]
    SendQueue(bench.local, near).post(wqe(WRITE, target(there), data(here.span(0, 0))))
    assert bench.outcome() == "LOC_LEN_ERR"


def test_a_wqe_that_is_overwritten_under_way_ends_in_an_error(bench):
    near, _ = bench.connect()
    source, destination = endless(bench.local), endless(bench.remote)
    queue = SendQueue(bench.local, near)
    queue.post(wqe(WRITE, target(destination), data(source)))
    bench.local.raw(near).query(e.IBV_QP_STATE)  # a command waits for what was rung before it to start
    queue.store(wqe(SEND, data(source)), 0)
    assert bench.outcome() != "SUCCESS"
