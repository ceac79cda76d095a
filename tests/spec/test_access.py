import errno

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdmalab.spec import access
from rdmalab.spec.access import Access, Usage

usages = st.integers(1, 0xFF)


@pytest.mark.parametrize(
    ("usage", "bit", "plain", "iwarp", "native_flush"),
    [
        (Usage.READ_SRC, 0x01, 4, 4, 4),
        (Usage.READ_DST, 0x02, 1, 3, 1),
        (Usage.WRITE_SRC, 0x04, 1, 1, 1),
        (Usage.WRITE_DST, 0x08, 3, 3, 3),
        (Usage.FLUSH_VISIBILITY, 0x10, 4, 4, 0x100),
        (Usage.FLUSH_PERSISTENT, 0x20, 4, 4, 0x200),
        (Usage.SEND, 0x40, 0, 0, 0),
        (Usage.RECV, 0x80, 1, 1, 1),
    ],
)
def test_each_usage_gets_its_flags(usage, bit, plain, iwarp, native_flush):
    assert usage == bit
    assert access.access_for(usage) == plain
    assert access.access_for(usage, iwarp=True) == iwarp
    assert access.access_for(usage, native_flush=True) == native_flush


@given(usages, usages, st.booleans())
def test_usages_combine_and_always_give_valid_flags(a, b, iwarp):
    both = access.access_for(a | b, iwarp=iwarp)
    assert both == access.access_for(a, iwarp=iwarp) | access.access_for(b, iwarp=iwarp)
    assert access.refusal(both) is None


@pytest.mark.parametrize("usage", [0, 0x100, 0x101, -1])
def test_no_usage_or_an_unknown_one_is_refused(usage):
    with pytest.raises(ValueError, match="READ_SRC"):
        access.access_for(usage)


@pytest.mark.parametrize("flags", [Access.REMOTE_WRITE, Access.REMOTE_ATOMIC | Access.REMOTE_READ, 0x1000])
def test_flags_that_no_device_registers(flags):
    assert access.refusal(flags)


@pytest.mark.parametrize(
    ("op", "flags"), [("send", (0, 1)), ("read", (4, 1)), ("write", (0, 3)), ("atomic", (9, 1))]
)
def test_least_access(op, flags):
    assert access.least_access(op) == flags


@pytest.mark.parametrize("error", sorted(errno.errorcode))
def test_only_eopnotsupp_earns_a_retry(error):
    expected = Access.LOCAL_WRITE | Access.ON_DEMAND if error == errno.EOPNOTSUPP else None
    assert access.retry_with_odp(error, Access.LOCAL_WRITE, capable=True) == expected


def test_no_retry_without_odp_and_no_second_one():
    assert access.retry_with_odp(errno.EOPNOTSUPP, 1, capable=False) is None
    assert access.retry_with_odp(errno.EOPNOTSUPP, Access.ON_DEMAND, capable=True) is None


@pytest.mark.parametrize(
    ("general", "rc", "capable"),
    [(3, 0x2F, True), (1, 0xC, True), (0, 0x2F, False), (1, 0x7, False), (1, 0xB, False)],
)
def test_odp_capable_means_rc_write_and_read(general, rc, capable):
    assert access.odp_capable(general, rc) is capable
