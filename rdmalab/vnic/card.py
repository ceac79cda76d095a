"""One virtual card, and the switches on it."""

import ctypes
from dataclasses import dataclass
from typing import Any, Literal

from rdmalab.errors import BadInput, unknown
from rdmalab.vnic import library

LINK_LAYERS = ("ib", "roce")

# The SETTINGS of src/device/state.h. All are whole numbers, and 0 on a plain card.
SETTINGS = {
    "tracers": "how many traces are open; the card records while it is above 0",
    "explain": "print each note of the journal to standard error",
    "warn": "look for programming mistakes, and note them",
    "paused": "start no work request without a step",
    "defer_ns": "hold posted work back for this long",
    "portable_arming": "arming ignores completions that are in the CQ already, as on Soft-RoCE",
    "port_down": "the port is down",
    "no_odp": "the card lacks on-demand paging",
    "no_devx": "the card lacks DEVX",
    "drop_packets": "how many of the next transmissions are lost",
    "registration_errno": "the errno with which the next registration fails",
    "fault_ns": "how long each page fault takes",
    "fault_page_ns": "how much longer a fault takes for each of its pages",
    "memlock_bytes": "a limit on pinned memory in place of the process's own; -1 for none",
    "forgive_unacked": "destroying a CQ, QP or SRQ does not wait for unacknowledged events",
}
_LARGEST = {
    "registration_errno": 4095,
    "defer_ns": 3600 * 10**9,
    "fault_ns": 60 * 10**9,
    "fault_page_ns": 10**9,
}


@dataclass(frozen=True)
class Card:
    """A virtual NIC with one port. To libibverbs, sysfs and `rdma` it is the device `name`."""

    name: str
    link_layer: str
    ifindex: int

    def remove(self) -> None:
        """Unplug it. Open contexts get a fatal event, and can only be closed."""
        library.load().rdmalab_vnic_unplug(self.ifindex)

    def get(self, setting: str) -> int:
        return self._change(setting, b"g", 0)

    def set(self, **settings: int) -> None:
        for setting, value in settings.items():
            least, most = -1 if setting == "memlock_bytes" else 0, _LARGEST.get(setting, 2**62)
            if not isinstance(value, int) or not least <= value <= most:
                raise BadInput(f"{setting} must be a whole number from {least} to {most}, not {value!r}.")
            self._change(setting, b"s", value)

    def add(self, setting: str, amount: int) -> int:
        """Change a setting in one step, whatever other processes do, and return its new value."""
        return self._change(setting, b"a", amount)

    def step(self, qpn: int = 0) -> int | None:
        """Release one work request, of that QP or of the one that has waited longest. Returns the QP."""
        return library.load().rdmalab_vnic_step(self.ifindex, qpn) or None

    def report(self, what: Literal["objects", "trace", "journal"], since: int = 0) -> dict[str, Any]:
        """The live `qps`, `cqs` and `keys`; or a ring's `rows` from `since` on, with `dropped` and `next`."""
        return library.report(what, self.ifindex, since)

    def _change(self, setting: str, how: bytes, value: int) -> int:
        if setting not in SETTINGS:
            raise unknown("setting", setting, SETTINGS)
        cell = ctypes.c_int64(value)
        library.load().rdmalab_vnic_setting(self.ifindex, setting.encode(), how, cell)
        return cell.value
