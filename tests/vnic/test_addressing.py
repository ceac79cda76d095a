"""Addresses that can be got wrong, on InfiniBand and on RoCE."""

import errno
import struct
from dataclasses import replace
from ipaddress import IPv6Address
from pathlib import Path

import pytest

from rdmalab.verbs import Endpoint, QpConfig, pv
from tests.vnic.bench import GRH, IMPATIENT, Bench, hw_counters, memory, plug, port_of, refused, statuses

BOTH = pytest.mark.parametrize("link_layer", ["ib", "roce"])
ROCE = pytest.mark.parametrize("link_layer", ["roce"])
LINK_LOCAL_V1, LINK_LOCAL_V2, IPV4_V1, IPV4_V2, EMPTY = range(5)


def start_write(bench, near=None, far=None, *, aim=None, answer=None):
    """Post a write between new QPs. `aim` and `answer` change each one's idea of the other's address."""
    local, remote = bench.local, bench.remote
    ours = local.create_qp(QpConfig(**IMPATIENT, **(near or {})))
    theirs = remote.create_qp(QpConfig(**(far or {})))
    remote.connect(theirs, (answer or (lambda same: same))(ours.address))
    local.connect(ours, (aim or (lambda same: same))(theirs.address))
    local.post_write(ours, memory(local, 8)[1], memory(remote, 8)[1])
    return ours


def outcomes(bench, started):
    """They time out side by side."""
    return {name: statuses(bench.local, qp.send_cq)[0] for name, qp in started.items()}


def with_gid(text):
    return lambda address: replace(address, gid=text)


def off_by(field, step):
    return lambda address: replace(address, **{field: (getattr(address, field) + step) % 2**24})


def test_wrong_infiniband_addresses_end_in_retry_exceeded(bench):
    routed = {"force_global": True}
    started = {
        "no such LID": start_write(bench, aim=off_by("lid", 1000)),
        "LID 0": start_write(bench, aim=lambda address: replace(address, lid=0)),
        "just past the LMC's range": start_write(bench, aim=off_by("lid", 1 << bench.local.port.lmc)),
        "wrong LID on the way back": start_write(bench, answer=off_by("lid", 1000)),
        "wrong QP": start_write(bench, aim=off_by("qp_num", 100_000)),
        "wrong QP on the way back": start_write(bench, answer=off_by("qp_num", 100_000)),
        "wrong interface id": start_write(bench, routed, routed, aim=with_gid("fe80::dead")),
        "wrong subnet": start_write(bench, aim=lambda a: replace(a, gid=a.gid.replace("fe80", "fec0"))),
    }
    assert outcomes(bench, started) == dict.fromkeys(started, "RETRY_EXC_ERR")


def test_every_lid_of_the_lmc_range_is_the_ports_and_a_grh_is_optional(bench):
    paths = [{"path_bits": bits} for bits in range(1 << bench.local.port.lmc)] + [{"force_global": True}]
    started = {str(path): start_write(bench, path, path) for path in paths}
    assert len(started) == 5
    assert outcomes(bench, started) == dict.fromkeys(started, "SUCCESS")


def test_a_psn_from_the_future_is_out_of_sequence(bench):
    assert outcomes(bench, {0: start_write(bench, answer=off_by("psn", -1))}) == {0: "RETRY_EXC_ERR"}
    counters = hw_counters(bench.card)
    assert (counters["out_of_sequence"], counters["packet_seq_err"]) == (1, 1)


def test_a_psn_from_the_past_is_acknowledged_as_a_duplicate_and_has_no_effect(bench):
    assert outcomes(bench, {0: start_write(bench, answer=off_by("psn", 5))}) == {0: "SUCCESS"}
    assert hw_counters(bench.card) == {"duplicate_request": 1}


@ROCE
def test_the_gid_table_has_each_address_for_v1_and_v2(card):
    port = Path("/sys/class/infiniband", card.name, "ports/1")
    gids = [IPv6Address((port / f"gids/{index}").read_text().strip()) for index in range(5)]
    types = [(port / f"gid_attrs/types/{index}").read_text().strip() for index in range(4)]
    assert types == ["IB/RoCE v1", "RoCE v2"] * 2
    assert gids[0] == gids[1] and gids[0].is_link_local
    assert gids[2] == gids[3] and gids[2].ipv4_mapped
    assert int(gids[EMPTY]) == 0
    with pytest.raises(OSError) as caught:
        (port / f"gid_attrs/types/{EMPTY}").read_text()
    assert caught.value.errno == errno.EINVAL


@ROCE
def test_roce_needs_the_same_version_and_a_gid_that_a_port_has(bench):
    good = {index: start_write(bench, {"gid_index": index}, {"gid_index": index}) for index in range(EMPTY)}
    bad = {
        "v1 to v2": start_write(bench, {"gid_index": IPV4_V1}, {"gid_index": IPV4_V2}),
        "behind the gateway": start_write(bench, aim=with_gid("::ffff:198.51.100.1")),
        "wrong QP": start_write(bench, aim=off_by("qp_num", 100_000)),
    }
    assert outcomes(bench, good) == dict.fromkeys(good, "SUCCESS")
    assert outcomes(bench, bad) == dict.fromkeys(bad, "RETRY_EXC_ERR")


@ROCE
@pytest.mark.parametrize(
    ("index", "gid", "code"),
    [
        (EMPTY, "fe80::1", errno.ENODATA),
        (200, "fe80::1", errno.EINVAL),
        (IPV4_V2, "::ffff:192.0.2.200", errno.ETIMEDOUT),
        (LINK_LOCAL_V2, "fe80::dead", errno.ETIMEDOUT),
        (IPV4_V2, "fe80::1", errno.EINVAL),
        (IPV4_V2, "::", errno.EINVAL),
        (None, None, errno.EINVAL),
    ],
)
def test_a_roce_path_that_cannot_be_resolved_fails_rtr_and_an_address_handle(bench, index, gid, code):
    end = bench.local
    route = gid and pv.GlobalRoute(dgid=pv.GID(IPv6Address(gid).packed.hex(":", 2)), sgid_index=index)
    address = pv.AHAttr(is_global=int(bool(gid)), gr=route)
    qp = end.connect(end.create_qp(), to="INIT")
    attributes = pv.QPAttr()
    attributes.ah_attr = address
    with refused(code):
        end.raw(qp).to_rtr(attributes)
    assert end.qp_state(qp) == "INIT"
    with pytest.raises(pv.PyverbsRDMAError):
        pv.AH(end.pd, attr=address)


def datagram(bench, **config):
    near, far = bench.connect("ud", **config)
    buffer, destination = memory(bench.remote, GRH + 8)
    bench.remote.post_recv(far, destination)
    bench.local.post_send(near, memory(bench.local, 8)[1])
    return bench.remote.wait(far.recv_cq)[0], bench.remote.read(buffer, 0, GRH)


def test_a_routed_infiniband_datagram_carries_its_grh_and_path_bits(bench):
    got, grh = datagram(bench, force_global=True, hop_limit=9, path_bits=2)
    version, length, next_header, hops, source, destination = struct.unpack(">IHBB16s16s", grh)
    transport_headers_and_icrc = 12 + 8 + 4
    assert (version >> 28, length, next_header, hops) == (6, 8 + transport_headers_and_icrc, 0x1B, 9)
    assert source == destination == IPv6Address(bench.local.port.gid).packed
    assert (got.has_grh, got.dlid_path_bits, got.slid) == (True, 2, bench.local.port.lid + 2)


@ROCE
def test_roce_v2_puts_a_valid_ipv4_header_in_the_second_half_of_the_grh(bench):
    got, grh = datagram(bench, gid_index=IPV4_V2, hop_limit=9)
    header, address = grh[20:], IPv6Address(bench.local.port.gid).packed[12:]
    assert (header[0], header[8], header[9], header[12:]) == (0x45, 9, 17, address * 2)
    assert sum(struct.unpack(">10H", header)) % 0xFFFF == 0
    assert got.has_grh


def test_a_datagram_needs_the_receivers_qkey_unless_it_asks_for_the_senders_own(bench):
    near, far = bench.connect("ud")
    source = memory(bench.local, 8)[1]
    bench.remote.post_recv(far, memory(bench.remote, GRH + 8)[1])
    for qkey in (5, 0x80000005):
        bench.local.post_send(near, source, imm=qkey, to=replace(far.address, qkey=qkey))
    assert statuses(bench.local, near.send_cq, 2) == ["SUCCESS"] * 2
    assert bench.remote.wait(far.recv_cq)[0].imm == 0x80000005
    assert bench.remote.context.query_port(1).qkey_viol_cntr == 1


def test_a_dc_target_ignores_the_wrong_access_key(bench):
    near, far = bench.connect("dc", **IMPATIENT)
    here, there = memory(bench.local, 8)[1], memory(bench.remote, 8)[1]
    bench.local.post_write(near, here, there, to=replace(far.address, qkey=1))
    assert bench.outcome() == "RETRY_EXC_ERR"


def port_counters(card):
    folder = Path("/sys/class/infiniband", card.name, "ports/1/counters")
    names = ("port_xmit_packets", "port_rcv_packets", "port_xmit_data")
    return [int((folder / name).read_text()) for name in names]


@BOTH
def test_traffic_crosses_between_two_cards_whose_keys_are_their_own(card, link_layer):
    with plug(link_layer) as other, Bench(card, far_card=other) as bench:
        bench.connect()
        size = 10 * bench.local.port.mtu
        here, (buffer, there) = memory(bench.local, size, seed=1)[1], memory(bench.remote, size, seed=0)
        assert bench.write(here, there) == "SUCCESS"
        assert bench.remote.verify(buffer, 1).ok
        sent, acknowledgements, words = port_counters(card)
        assert (sent, acknowledgements) == (10, 1) == tuple(port_counters(other)[1::-1])
        assert size < 4 * words < 1.1 * size
        assert (hw_counters(card), hw_counters(other)) == ({}, {"rx_write_requests": 1})
        assert bench.write(here, here) == "REM_ACCESS_ERR"


def test_an_infiniband_port_cannot_reach_a_roce_one(bench):
    with plug("roce") as other, Endpoint(port_of(other)) as far_end:
        stranger = far_end.create_qp()
        far_end.connect(stranger, stranger.address)
        started = {0: start_write(bench, aim=lambda _: replace(stranger.address, gid="::"))}
        assert outcomes(bench, started) == {0: "RETRY_EXC_ERR"}
