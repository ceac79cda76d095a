"""Packets that nobody answers. Hardware is silent about these; the card says where each one ended."""

import pytest

from rdmalab.verbs import QpConfig
from tests.xray.lab import NO_TIMEOUT, number, says


def stall(lab):
    lab.local.post_write(lab.near, lab.source, lab.target)
    note = lab.noted("stall", "no acknowledgement")
    assert note.qpn == number(lab.near)
    says(note, "with timeout 0 the requester waits for ever")
    return note


def test_a_wrong_lid(lab):
    lab.misconnect(theirs={"lid": 999})
    says(stall(lab), "no port has destination LID 999", f"this port has LIDs {lab.nic.port.lid} to")


def test_a_wrong_gid_on_infiniband(lab):
    lab.misconnect(QpConfig(timeout=0, force_global=True), theirs={"gid": "fe80::77"})
    says(stall(lab), f"LID {lab.nic.port.lid} does not have destination GID fe80::77")


@pytest.mark.virtual_nic(link_layer="roce")
def test_a_gid_that_no_port_has(lab):
    lab.misconnect(theirs={"gid": "::ffff:192.0.2.254"})
    says(stall(lab), "no port has destination GID", "192.0.2.254")


@pytest.mark.virtual_nic(link_layer="roce")
def test_two_versions_of_roce(lab):
    lab.misconnect(QpConfig(timeout=0, gid_index=2), QpConfig(gid_index=3))
    says(stall(lab), "GID index 2 here and 3 at the responder", "RoCE versions")


def test_a_wrong_qp_number(lab):
    lab.misconnect(theirs={"qp_num": 99999})
    says(stall(lab), f"{lab.nic.name} has no QP 99999")


def test_a_responder_of_another_transport(lab):
    lab.misconnect(NO_TIMEOUT, QpConfig("uc"))
    says(stall(lab), f"QP {number(lab.far)} is UC, and does not listen to RC")


def test_a_responder_that_is_not_ready(lab):
    lab.misconnect()
    lab.remote.move_qp(lab.far, "RESET")
    says(stall(lab), f"QP {number(lab.far)}, is in state RESET")


def test_a_responder_that_is_connected_elsewhere(lab):
    lab.misconnect(ours={"qp_num": 4242})
    says(stall(lab), "is connected to QP 4242", f"not to QP {number(lab.near)}")


def test_a_responder_with_no_way_back(lab):
    lab.misconnect(ours={"lid": 999})
    says(stall(lab), f"QP {number(lab.far)}, cannot answer, as no port has destination LID 999")


def with_psn_off_by(lab, offset):
    near, far = lab.local.create_qp(NO_TIMEOUT), lab.remote.create_qp()
    told = type(near.address)(**{**vars(near.address), "psn": (near.address.psn + offset) % 2**24})
    lab.far, lab.near = lab.remote.connect(far, told), lab.local.connect(near, far.address)
    return f"PSN {near.address.psn} (sq_psn), but QP {number(far)} expects {told.psn} (rq_psn)"


def test_a_psn_ahead_of_the_expected_one(lab):
    phrase = with_psn_off_by(lab, -5)
    says(stall(lab), phrase)


def test_a_psn_behind_the_expected_one_succeeds_without_effect(lab):
    phrase = with_psn_off_by(lab, 5)
    assert lab.write(lab.source, lab.target) == "SUCCESS"
    assert not lab.arrived()
    says(lab.noted("drop", "duplicate request"), phrase)


def test_a_wrong_q_key(lab):
    lab.misconnect(QpConfig("ud", qkey=0x22), theirs={"qkey": 0x33})
    lab.local.post_send(lab.near, lab.source.span(0, 8))
    assert lab.outcome() == "SUCCESS"
    says(lab.noted("drop", "message dropped"), f"Q_Key 0x33, but QP {number(lab.far)} has 0x22")


def test_a_wrong_dc_key(lab):
    lab.misconnect(QpConfig("dc", timeout=0), QpConfig("dct", qkey=0x22), theirs={"qkey": 0x33})
    says(stall(lab), f"DC key is 0x33, but DCT {number(lab.far)} has 0x22")


@pytest.mark.parametrize("transport", ["uc", "ud"])
def test_an_unreliable_send_with_no_receive(lab, transport):
    lab.connect(transport)
    lab.local.post_send(lab.near, lab.source.span(0, 8))
    assert lab.outcome() == "SUCCESS"
    says(lab.noted("drop", "message dropped"), f"QP {number(lab.far)}, has no receive posted")


def test_a_send_that_waits_for_a_receive_for_ever(lab):
    lab.local.post_send(lab.near, lab.source)
    says(lab.noted("stall", "receiver not ready"), "rnr_retry 7", f"QP {number(lab.far)}, has no receive")
