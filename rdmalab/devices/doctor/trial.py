"""The proof: open the device that the kit would use, and move some bytes over it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import rdmalab.devices
from rdmalab.devices.doctor.report import Finding
from rdmalab.errors import BadInput, RdmaLabError
from rdmalab.verbs import connect, e, transfer

if TYPE_CHECKING:
    from rdmalab.devices import Device

_USE_VIRTUAL = ("export RDMALAB_DEVICE=virtual",)
# For each capability: what it is, and who has it.
_CAPABILITIES = {
    "odp": (
        "on-demand paging",
        "ConnectX-4 and later have it, with a kernel built with CONFIG_INFINIBAND_ON_DEMAND_PAGING.",
    ),
    "devx": (
        "DEVX",
        "Only mlx5 devices have it; some need `UCTX_EN=1` set with mlxconfig, and then a reboot.",
    ),
}
_TRIAL_BYTES = 1000


def try_device(wanted: str | None) -> Iterator[Finding]:
    try:
        nic = rdmalab.devices.open(wanted)
        yield Finding("chosen", "ok", f"The kit uses {nic.port} ({nic.kind}) with GID {nic.port.gid}.")
        yield _traffic(nic)
        for name, (title, who_has_it) in _CAPABILITIES.items():
            if nic.supports(name):
                yield Finding(name.upper(), "ok", f"{nic.name} has {title}.")
            else:
                text = f"{nic.name} has no {title}. {who_has_it} The virtual NIC runs those lessons."
                yield Finding(name.upper(), "note", text, _USE_VIRTUAL)
    except BadInput:
        raise
    except RdmaLabError as error:
        # The errors' own advice to ask the doctor would go round in a circle.
        yield Finding("trial", "problem", str(error).partition(" Run `rdmalab doctor`")[0])


def _traffic(nic: "Device") -> Finding:
    if not nic.supports("rc"):
        text = (
            f"{nic.name} cannot connect RC queue pairs by hand: EFA has no RC, and iWARP needs a connection "
            "manager. Most lessons need the virtual NIC here."
        )
        return Finding("traffic", "note", text, _USE_VIRTUAL)
    with nic.ends() as (local, remote):
        qps = connect(local, remote)
        source, destination = local.map(_TRIAL_BYTES), remote.map(_TRIAL_BYTES)
        writable = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE
        spans = local.register(source, 0), remote.register(destination, writable)
        local.fill(source, seed=1)
        remote.guard(destination)
        transfer(local, remote, qps, "write", *spans)
        arrived = remote.verify(destination, seed=1)
    if not arrived.ok:
        return Finding(
            "traffic", "problem", f"An RDMA write reported success, but its data is wrong: {arrived}"
        )
    return Finding("traffic", "ok", "An RDMA write between two queue pairs arrived intact.")
