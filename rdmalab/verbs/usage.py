"""Registering a buffer by what it is for, as librpma does."""

from __future__ import annotations

from rdmalab.spec import access
from rdmalab.verbs.endpoint import Endpoint
from rdmalab.verbs.failures import Refused, attempting
from rdmalab.verbs.records import Buffer, Region


def register_for(end: Endpoint, buffer: Buffer, usage: int) -> Region:
    """Register with the flags that `usage` calls for, and fall back to ODP where pinning is unsupported."""
    flags = access.access_for(usage, iwarp=end.port.link_layer == "iwarp")
    try:
        return end.register(buffer, flags)
    except Refused as refused:
        if access.retry_with_odp(refused.errno, flags, capable=end.call(_odp_capable)) is None:
            raise
    return end.register(buffer, flags, "explicit")


def _odp_capable(end: Endpoint) -> bool:
    with attempting(f"query {end.port.device}"):
        caps = end.context.query_device_ex().odp_caps
    return access.odp_capable(caps.general_caps, caps.rc_odp_caps)
