"""Exercises on connecting two programs."""

from typing import Any

from rdmalab.course.exercise import exercise, expect
from rdmalab.devices import Device
from rdmalab.verbs import QpConfig

_OFFER_WIDTHS = {"lid": 2, "gid": 16, "qp_num": 3, "psn": 3, "address": 8, "rkey": 4}

_CREATE, _INIT, _RECEIVE = "create the QP", "move to INIT", "post a receive"
_READ, _RTR, _TELL = "read the client's address", "move to RTR", "tell the client my address"
_STEPS = (_CREATE, _INIT, _RECEIVE, _READ, _RTR, _TELL)
_MUST_PRECEDE = (
    (_CREATE, _INIT, "there is no QP to move yet"),
    (_INIT, _RTR, "a QP cannot go from RESET straight to RTR"),
    (_READ, _RTR, "RTR needs the client's LID, GID, QP number and PSN"),
    (_INIT, _RECEIVE, "a QP takes receives only from INIT on"),
    (_RTR, _TELL, "the client's packet is dropped, and sent again only after its timeout"),
    (_RECEIVE, _TELL, "the client's send meets an RNR NAK"),
)


@exercise(
    hint="`!` means network order, which is big-endian. `H`, `I` and `Q` take 2, 4 and 8 bytes, and `3s` "
    "takes three as they are.",
    solution="""
    import struct


    def parse_offer(data):
        lid, gid, qp_num, psn, address, rkey = struct.unpack("!H16s3s3sQI", data)
        qp_num, psn = int.from_bytes(qp_num, "big"), int.from_bytes(psn, "big")
        return {"lid": lid, "gid": gid, "qp_num": qp_num, "psn": psn, "address": address, "rkey": rkey}
    """,
)
def parse_offer(answer: Any, nic: Device) -> str:
    data = bytes(range(0x81, 0x81 + sum(_OFFER_WIDTHS.values())))
    given, at = answer(data), 0
    for name, width in _OFFER_WIDTHS.items():
        raw, at = data[at : at + width], at + width
        right = raw if name == "gid" else int.from_bytes(raw, "big")
        expect(name in given, f"Your dict has no `{name}`.")
        expect(given[name] != int.from_bytes(raw, "little"), f"`{name}` has its bytes swapped.")
        expect(given[name] == right, f"`{name}` should be {right!r}, not {given[name]!r}.")
    return "QP numbers and PSNs have 24 bits in the packets, too."


@exercise(
    needs="rc",
    hint="Telling your address is a promise that a send can arrive now. What must be true by then?",
    solution="""
    server_steps = [
        "create the QP",
        "move to INIT",
        "post a receive",
        "read the client's address",
        "move to RTR",
        "tell the client my address",
    ]
    """,
)
def server_steps(answer: Any, nic: Device) -> str:
    expect(sorted(answer) == sorted(_STEPS), f"Use each of these once, spelt as here: {sorted(_STEPS)}.")
    for earlier, later, otherwise in _MUST_PRECEDE:
        in_order = answer.index(earlier) < answer.index(later)
        expect(in_order, f'With "{later}" before "{earlier}", {otherwise}.')
    with nic.ends("rc") as (client, server):
        # With no retries, any lateness of the server's is an error.
        qp, peer = client.create_qp(QpConfig(retry_cnt=0, rnr_retry=0)), server.create_qp()
        for step in answer:
            if step == _INIT:
                server.connect(peer, to="INIT")
            elif step == _RECEIVE:
                server.post_recv(peer, server.register(server.map(8)))
            elif step == _RTR:
                server.connect(peer, qp.address, to="RTR")
            elif step == _TELL:
                client.post_send(client.connect(qp, peer.address), client.register(client.map(8)))
                client.wait(qp.send_cq)
        server.wait(peer.recv_cq)
    return "The send arrived at the first try. A QP that only receives can stay in RTR."
