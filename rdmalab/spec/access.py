"""Access flags: which ones a buffer's usages call for, and which combinations verbs refuses."""

from __future__ import annotations

import errno
from enum import IntFlag

__all__ = [
    "Access",
    "Usage",
    "access_for",
    "least_access",
    "odp_capable",
    "permits",
    "refusal",
    "retry_with_odp",
]


class Access(IntFlag):
    """`enum ibv_access_flags`. Local read has no bit: it is always allowed."""

    NONE = 0
    LOCAL_WRITE = 0x1
    REMOTE_WRITE = 0x2
    REMOTE_READ = 0x4
    REMOTE_ATOMIC = 0x8
    MW_BIND = 0x10
    ZERO_BASED = 0x20
    ON_DEMAND = 0x40
    HUGETLB = 0x80
    FLUSH_GLOBAL = 0x100
    FLUSH_PERSISTENT = 0x200
    RELAXED_ORDERING = 1 << 20


class Usage(IntFlag):
    """What a buffer is for, with librpma's bit values."""

    READ_SRC = 0x1
    READ_DST = 0x2
    WRITE_SRC = 0x4
    WRITE_DST = 0x8
    FLUSH_VISIBILITY = 0x10
    FLUSH_PERSISTENT = 0x20
    SEND = 0x40
    RECV = 0x80


_ALL_USAGES = sum(Usage)
# Bits 20 to 29 are optional: a driver that does not know one ignores it.
_VALID_ACCESS = sum(Access) | 0x3FF << 20

_LEAST = {
    "send": (Access.NONE, Access.LOCAL_WRITE),
    "read": (Access.REMOTE_READ, Access.LOCAL_WRITE),
    "write": (Access.NONE, Access.LOCAL_WRITE | Access.REMOTE_WRITE),
    "atomic": (Access.LOCAL_WRITE | Access.REMOTE_ATOMIC, Access.LOCAL_WRITE),
}

_ODP_SUPPORT = 0x1
_ODP_RC_WRITE_AND_READ = 0x4 | 0x8


def access_for(usage: int, *, iwarp: bool = False, native_flush: bool = False) -> Access:
    """The flags that librpma registers a buffer with, given its usages."""
    if usage <= 0 or int(usage) & ~_ALL_USAGES:
        raise ValueError(
            f"usage {int(usage):#x} is not valid: combine one or more of " + ", ".join(Usage.__members__)
        )
    needs = {
        Usage.READ_SRC: Access.REMOTE_READ,
        # iWARP delivers a read response as a tagged write into the reader's buffer.
        Usage.READ_DST: Access.LOCAL_WRITE | (Access.REMOTE_WRITE if iwarp else Access.NONE),
        # Verbs needs nothing for a write's source; librpma asks for local write all the same.
        Usage.WRITE_SRC: Access.LOCAL_WRITE,
        Usage.WRITE_DST: Access.LOCAL_WRITE | Access.REMOTE_WRITE,
        # Without a flush opcode, a small read after the writes does the flushing.
        Usage.FLUSH_VISIBILITY: Access.FLUSH_GLOBAL if native_flush else Access.REMOTE_READ,
        Usage.FLUSH_PERSISTENT: Access.FLUSH_PERSISTENT if native_flush else Access.REMOTE_READ,
        Usage.SEND: Access.NONE,
        Usage.RECV: Access.LOCAL_WRITE,
    }
    access = Access.NONE
    for bit, flags in needs.items():
        if usage & bit:
            access |= flags
    return access


def least_access(op: str) -> tuple[Access, Access]:
    """The least flags for the data's (source, destination). An atomic's source is its target."""
    if op not in _LEAST:
        raise ValueError(f"unknown operation {op!r}; choose from {', '.join(_LEAST)}")
    return _LEAST[op]


def permits(access: int, needed: int) -> bool:
    return access & needed == needed


def refusal(access: int) -> str | None:
    """Why every device refuses to register with these flags (EINVAL), or None."""
    if unknown := int(access) & ~_VALID_ACCESS:
        return f"{unknown:#x} is not an access flag"
    if access & (Access.REMOTE_WRITE | Access.REMOTE_ATOMIC) and not access & Access.LOCAL_WRITE:
        return "REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE as well"
    return None


def odp_capable(general_caps: int, rc_caps: int) -> bool:
    """librpma's test: ODP in general, and for RC writes and reads."""
    return bool(general_caps & _ODP_SUPPORT) and permits(rc_caps, _ODP_RC_WRITE_AND_READ)


def retry_with_odp(error: int, access: int, *, capable: bool) -> Access | None:
    """The flags for the one retry that a failed registration earns, or None to give up.

    EOPNOTSUPP is how the kernel refuses to pin file-system DAX pages, which ODP need not pin.
    """
    if error == errno.EOPNOTSUPP and capable and not access & Access.ON_DEMAND:
        return Access(access) | Access.ON_DEMAND
    return None
