"""What a device says about itself, and whether that is so."""

from __future__ import annotations

import ctypes
import errno
import string
from dataclasses import dataclass

from rdmalab import devices
from rdmalab.devices import Device, End
from rdmalab.results import Result
from rdmalab.scenarios import Scenario
from rdmalab.verbs import Cq, QpConfig, Refused, native


@dataclass(frozen=True)
class Devices(Scenario):
    """List a device's ports, capabilities, limits and GIDs; find it by prefix and GUID; tear down."""

    def measure(self, nic: Device, result: Result) -> None:
        for name in ("ports", "gids", "capabilities", "limits"):
            result.add_table(name, getattr(nic, name), show=True)
        ports = result.table("ports").set_index("port")
        result.check_equal("The port is active", ports.loc[nic.port.number, "state"], "ACTIVE")
        chosen = result.table("gids").query("chosen")["gid"].tolist()
        result.check_equal("The chosen GID is in the table", chosen, [nic.port.gid])

        guid = result.provenance["guid"]
        found = devices.open(f"{guid}:{nic.port.number}", gid=nic.port.gid_index)
        result.check_equal("Its GUID finds the device", found.provenance()["guid"], guid)
        prefix = nic.name.rstrip(string.digits) or nic.name
        name = devices.open(prefix).name
        result.check(
            "A prefix of its name finds a device", name.startswith(prefix), expected=f"{prefix}…", seen=name
        )

        limits = result.table("limits").set_index("limit")["value"]
        with nic.end() as end:
            result.check_equal(
                "A CQ beyond max_cqe is refused", _oversized_cq(end, int(limits["max_cqe"])), "refused"
            )
            _tear_down(end, result)


def _oversized_cq(end: End, max_cqe: int) -> str:
    try:
        # Below 2^24 entries libmlx5 first builds the whole ring, 512 MiB, and only then asks the kernel.
        end.create_cq(max(max_cqe + 1, 1 << 24))
    except Refused:
        return "refused"
    return "created"


def _tear_down(end: End, result: Result) -> None:
    transport = next((each for each in ("rc", "ud") if end.supports(each)), None)
    if transport is None:
        result.cannot_check("Teardown", "this device makes neither RC nor UD QPs without rdma_cm")
        return
    buffer = end.map(64)
    region, cq = end.register(buffer), end.create_cq(4)
    qp = end.create_qp(QpConfig("rc" if transport == "rc" else "ud", 1, 1), send_cq=cq, recv_cq=cq)
    result.check_equal("A CQ cannot be destroyed before its QP", _destroy_out_of_turn(end, cq), "EBUSY")
    try:
        end.release(qp, cq, region, buffer)
        seen = "all released"
    except Refused as refused:
        seen = str(refused)
    result.check_equal("In reverse order of creation, everything goes", seen, "all released")


def _destroy_out_of_turn(end: End, cq: Cq) -> str:
    """Ask libibverbs itself, because pyverbs would destroy the QP first."""
    code = ctypes.CDLL("libibverbs.so.1").ibv_destroy_cq(ctypes.c_void_p(native.pointer(end.raw(cq))))
    return errno.errorcode.get(code, "destroyed")
