"""Choosing a device, and the handle on it. Names load on first use, so that the doctor starts fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rdmalab.devices.device import Device, Peer, open
    from rdmalab.devices.end import End, Paging

__all__ = ["Device", "End", "Paging", "Peer", "open"]

_MODULES = {"Device": "device", "End": "end", "Paging": "end", "Peer": "device", "open": "device"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
