"""Every opcode on every transport that has it, within one process and between two."""

import sys
from dataclasses import replace
from itertools import pairwise

import pytest

from rdmalab.verbs import QpConfig, e, pv
from rdmalab.verbs.waiting import until
from tests.vnic.bench import GRH, MIB, PAGE, events, hw_counters, memory, statuses

CONNECTED = [("rc", "send"), ("rc", "write"), ("rc", "read"), ("uc", "send"), ("uc", "write")]
CONNECTED += [("dc", "send"), ("dc", "write"), ("dc", "read")]


def word(end, buffer):
    return int.from_bytes(end.read(buffer, 0, 8), sys.byteorder)


@pytest.mark.parametrize(("transport", "op"), CONNECTED)
def test_bytes_arrive_at_any_size_and_alignment(either, transport, op):
    either.connect(transport)
    giver, taker = either.ends(op)
    # The last is more than one ring of the doorbell moves, so the NIC's own thread finishes it.
    for size in (1, PAGE + 1, 5 * MIB + 3):
        _, source = memory(giver, size, seed=size, offset=3)
        buffer, destination = memory(taker, size, seed=0, offset=PAGE - 5)
        either.move(op, source, destination)
        assert taker.verify(buffer, size).ok


@pytest.mark.parametrize("op", ["send", "write", "read"])
def test_scatter_lists_are_taken_in_order_across_bursts(either, op):
    near, far = either.connect(max_sge=4)
    giver, taker = either.ends(op)
    whole = [(0, 6 * MIB)]
    gathered = whole if op == "read" else [(7 * MIB, 1), (3 * MIB, 4 * MIB - 8), (11, 2 * MIB + 7)]
    scattered = whole if op == "write" else [(5 * MIB, 3 * MIB - 1), (9, 5), (MIB, 3 * MIB - 4)]
    source_buffer, source = memory(giver, 8 * MIB)
    buffer, destination = memory(taker, 8 * MIB)
    giver.fill(source_buffer, 4, gathered)
    taker.guard(buffer, scattered)
    sources, destinations = [source.span(*p) for p in gathered], [destination.span(*p) for p in scattered]
    if op == "send":
        either.remote.post_recv(far, destinations)
        either.local.post_send(near, sources)
    elif op == "write":
        either.local.post_write(near, sources, destinations[0])
    else:
        either.local.post_read(near, destinations, sources[0])
    assert either.outcome() == "SUCCESS"
    assert taker.verify(buffer, 4, scattered).ok


@pytest.mark.parametrize("kind", ["pinned", "explicit"])
@pytest.mark.parametrize("op", ["send", "write", "read"])
def test_a_transfer_between_two_finely_strided_keys(either, op, kind):
    """More pieces than one system call takes, and than one pass over the keys looks at."""
    either.connect()
    giver, taker = either.ends(op)
    size = 3 * 70_000
    source_buffer, source = memory(giver, size // 3 * 4, kind=kind, seed=1)
    buffer, destination = memory(taker, size // 7 * 9, kind=kind)
    threes = giver.interleaved_key([(source.span(0, 3), 1)], size // 3)
    sevens = taker.interleaved_key([(destination.span(0, 7), 2)], size // 7)
    either.move(op, threes, sevens)
    sent, expected = bytearray(giver.read(source_buffer)), bytearray(buffer.length)
    del sent[3::4]
    for lane in range(7):
        expected[lane::9] = sent[lane::7]
    assert taker.read(buffer) == expected


@pytest.mark.parametrize("transport", ["rc", "uc", "dc"])
def test_completions_describe_the_message(either, transport):
    near, far = either.connect(transport)
    local, remote = either.local, either.remote
    (_, source), (buffer, destination) = memory(local, 100, seed=1), memory(remote, 100, seed=0)
    untouched_buffer, untouched = memory(remote, 100, seed=2)
    for number, into in enumerate([destination, destination, untouched]):
        remote.post_recv(far, into, wr_id=10 + number)
    local.post_send(near, source.span(0, 7), wr_id=1)
    local.post_send(near, source.span(0, 0), imm=0xA1B2C3D4, wr_id=2, signaled=False)
    local.post_write(near, source, destination, imm=5, wr_id=3)
    assert [(c.wr_id, c.opcode) for c in local.wait(near.send_cq, 2)] == [(1, "SEND"), (3, "RDMA_WRITE")]
    received = remote.wait(far.recv_cq, 3)
    assert [(c.wr_id, c.opcode, c.byte_len, c.imm) for c in received] == [
        (10, "RECV", 7, None),
        (11, "RECV", 0, 0xA1B2C3D4),
        (12, "RECV_RDMA_WITH_IMM", 100, 5),
    ]
    assert {c.qp_num for c in received} == {far.address.qp_num}
    assert remote.verify(buffer, 1).ok and remote.verify(untouched_buffer, 2).ok


@pytest.mark.parametrize("size", [1, 12, 13, 28, 29, 200, 400])
def test_inline_data_needs_no_key_and_wraps_round_the_queue(either, size):
    near, _ = either.connect(max_inline=400, send_depth=2)
    (source_buffer, source), (buffer, destination) = memory(either.local, size), memory(either.remote, size)
    for seed in range(17):
        either.local.fill(source_buffer, seed)
        either.local.post_write(near, replace(source, lkey=0), destination, inline=True)
        assert either.outcome() == "SUCCESS"
        assert either.remote.verify(buffer, seed).ok


def test_an_empty_write_or_read_checks_no_key(bench):
    near, _ = bench.connect()
    nothing = memory(bench.local, 8)[1].span(0, 0)
    bench.local.post_write(near, nothing, replace(nothing, rkey=0xBAD, address=1))
    bench.local.post_read(near, nothing, replace(nothing, rkey=0xBAD, address=1))
    assert statuses(bench.local, near.send_cq, 2) == ["SUCCESS"] * 2


@pytest.mark.parametrize("transport", ["rc", "dc"])
def test_atomics_return_the_old_value(either, transport):
    near, _ = either.connect(transport)
    local, remote = either.local, either.remote
    (result_buffer, result), (buffer, counter) = memory(local, 8), memory(remote, 8)
    steps = [
        (local.post_fetch_add, (5,), 0, 5),
        (local.post_compare_swap, (4, 99), 5, 5),
        (local.post_compare_swap, (5, 2**64 - 1), 5, 2**64 - 1),
        (local.post_fetch_add, (3,), 2**64 - 1, 2),
    ]
    for post, operands, old, new in steps:
        post(near, result, counter, *operands)
        assert local.wait(near.send_cq)[0].byte_len == 8
        assert (word(local, result_buffer), word(remote, buffer)) == (old, new)
    assert hw_counters(either.card)["rx_atomic_requests"] == 4


def test_requests_are_counted_by_kind(bench):
    bench.connect()
    here, there = memory(bench.local, 64)[1], memory(bench.remote, 64)[1]
    for op in ("send", "write", "write", "read", "read", "read"):
        bench.move(op, *((there, here) if op == "read" else (here, there)))
    assert hw_counters(bench.card) == {"rx_write_requests": 2, "rx_read_requests": 3}


def test_a_datagram_lands_behind_the_place_for_its_grh(either):
    near, far = either.connect("ud")
    size = either.local.port.mtu
    source = memory(either.local, size, seed=1)[1]
    buffer, destination = memory(either.remote, GRH + size)
    either.remote.guard(buffer, [(GRH, size)])
    either.remote.post_recv(far, destination)
    either.local.post_send(near, source, imm=9)
    (got,) = either.remote.wait(far.recv_cq)
    assert (got.byte_len, got.imm, got.has_grh) == (GRH + size, 9, False)
    assert (got.src_qp, got.slid) == (near.address.qp_num, near.address.lid)
    assert either.remote.verify(buffer, 1, [(GRH, size)]).ok


@pytest.mark.parametrize("transport", ["uc", "ud"])
def test_an_unreliable_send_with_no_receive_is_lost_silently(bench, transport):
    near, far = bench.connect(transport)
    source, destination = memory(bench.local, 8)[1], memory(bench.remote, 64)[1]
    bench.local.post_send(near, source, imm=1)
    assert bench.outcome() == "SUCCESS"
    bench.remote.post_recv(far, destination)
    bench.local.post_send(near, source, imm=2)
    assert bench.remote.wait(far.recv_cq)[0].imm == 2
    assert hw_counters(bench.card) == {"out_of_buffer": 1}


def test_a_bad_uc_write_is_dropped_and_both_ends_go_on(bench):
    bench.connect("uc")
    source, (buffer, destination) = memory(bench.local, 64, seed=1)[1], memory(bench.remote, 64, seed=2)
    assert bench.write(source, destination.span(1, 64)) == "SUCCESS"
    assert bench.remote.verify(buffer, 2).ok
    assert bench.states() == ("RTS", "RTS")


def test_one_dc_initiator_reaches_many_targets(either):
    near, first = either.connect("dc")
    second = either.remote.connect(either.remote.create_qp(QpConfig("dct", qkey=77)))
    source, destination = memory(either.local, 8)[1], memory(either.remote, 8)[1]
    for number, far in enumerate([second, first]):
        either.remote.post_recv(far, destination)
        either.local.post_send(near, source, imm=number, to=far.address)
        assert either.remote.wait(far.recv_cq)[0].imm == number


def test_receives_are_matched_in_order_lap_after_lap(either):
    near, far = either.connect(recv_depth=4, send_depth=4)
    (source_buffer, source), (buffer, destination) = memory(either.local, 90), memory(either.remote, 90)
    either.local.write(source_buffer, bytes(range(90)))
    for first in range(0, 90, 3):
        for at in range(first, first + 3):
            either.remote.post_recv(far, destination.span(89 - at, 1), wr_id=at)
        for at in range(first, first + 3):
            either.local.post_send(near, source.span(at, 1))
        either.local.wait(near.send_cq, 3)
        assert [c.wr_id for c in either.remote.wait(far.recv_cq, 3)] == list(range(first, first + 3))
    assert either.remote.read(buffer) == bytes(reversed(range(90)))


def test_queue_indices_wrap_at_16_bits(bench):
    near, far = bench.connect(send_depth=256, recv_depth=256)
    source, destination = memory(bench.local, 8)[1], memory(bench.remote, 8)[1]
    here, there = (pv.SGE(span.address, 8, span.lkey) for span in (source, destination))
    sends = [pv.SendWR(number, num_sge=1, sg=[here], send_flags=0) for number in range(256)]
    receives = [pv.RecvWR(number, 1, [there]) for number in range(256)]
    sends[-1].send_flags = e.IBV_SEND_SIGNALED
    for request, following in (*pairwise(sends), *pairwise(receives)):
        request.next_wr = following
    for _ in range(258):
        bench.remote.raw(far).post_recv(receives[0])
        bench.local.raw(near).post_send(sends[0])
        assert bench.local.wait(near.send_cq)[0].wr_id == 255
        count, got = bench.remote.raw(far.recv_cq).poll(256)
        assert (count, got[0].wr_id, got[-1].wr_id, got[-1].status) == (256, 0, 255, 0)


def sharing_a_queue(bench, depth):
    srq = bench.remote.create_srq(depth)
    pairs = []
    for _ in range(2):
        near, far = bench.local.create_qp(), bench.remote.create_qp(srq=srq)
        pairs.append((bench.local.connect(near, far.address), bench.remote.connect(far, near.address)))
    return srq, pairs


def test_an_srq_serves_its_qps_in_posting_order_however_they_are_polled(either):
    srq, pairs = sharing_a_queue(either, 3)
    (source_buffer, source), (buffer, destination) = memory(either.local, 40), memory(either.remote, 40)
    either.local.write(source_buffer, bytes(range(40)))
    for first in range(0, 40, 2):
        for at in (first, first + 1):
            either.remote.post_recv(srq, destination.span(at, 1), wr_id=at)
        for at, (near, _) in enumerate(pairs, first):
            either.local.post_send(near, source.span(at, 1))
            either.local.wait(near.send_cq)
        # Polling the later one first shuffles the library's list of free WQEs.
        assert [either.remote.wait(far.recv_cq)[0].wr_id for _, far in pairs[::-1]] == [first + 1, first]
    assert either.remote.read(buffer) == bytes(range(40))


def test_long_messages_that_overlap_in_time_take_separate_srq_receives(either):
    srq, pairs = sharing_a_queue(either, 3)
    buffers = [memory(either.remote, 9 * MIB) for _ in pairs]
    sources = [memory(either.local, 9 * MIB, seed=seed)[1] for seed in (0, 1)]
    for number, (_, destination) in enumerate(buffers):
        either.remote.post_recv(srq, destination, wr_id=number)
    for (near, _), source in zip(pairs, sources, strict=True):
        either.local.post_send(near, source)
    for seed, (_, far) in enumerate(pairs):
        assert either.remote.verify(buffers[either.remote.wait(far.recv_cq)[0].wr_id][0], seed).ok


def test_the_srq_limit_fires_once_when_fewer_receives_are_left(bench):
    srq, ((near, _), _) = sharing_a_queue(bench, 7)
    source, destination = memory(bench.local, 8)[1], memory(bench.remote, 8)[1]
    for _ in range(4):
        bench.remote.post_recv(srq, destination)
    bench.remote.raw(srq).modify(pv.SrqAttr(srq_limit=3), e.IBV_SRQ_LIMIT)
    seen = []
    for _ in range(3):
        bench.local.post_send(near, source)
        bench.local.wait(near.send_cq)
        seen.append(events(bench.remote, 0))
    assert seen == [[], ["SRQ_LIMIT_REACHED"], []]
    assert bench.remote.raw(srq).query().srq_limit == 0


def test_a_failed_qp_leaves_the_srqs_receives_to_the_others(bench):
    srq, ((_, failed), (near, far)) = sharing_a_queue(bench, 3)
    bench.remote.post_recv(srq, memory(bench.remote, 8)[1], wr_id=6)
    bench.remote.move_qp(failed, "ERR")
    assert events(bench.remote) == ["QP_LAST_WQE_REACHED"]
    assert bench.remote.poll(failed.recv_cq) == []
    bench.local.post_send(near, memory(bench.local, 8)[1])
    assert bench.remote.wait(far.recv_cq)[0].wr_id == 6


def test_a_long_transfer_finishes_while_nobody_calls_the_library(either):
    near, _ = either.connect()
    source_buffer, source = memory(either.local, 16 * MIB)
    buffer, destination = memory(either.remote, 16 * MIB)
    either.local.write(source_buffer, b"last", 16 * MIB - 4)
    either.local.post_write(near, source, destination)
    assert until(lambda: either.remote.read(buffer, 16 * MIB - 4) == b"last", 60)
