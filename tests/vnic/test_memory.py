"""Registration, the memlock limit, pinned pages and memory windows."""

import ctypes
import errno
import mmap
import resource
from dataclasses import replace

import pytest

from rdmalab.spec.access import Access
from rdmalab.verbs import QpConfig, Span, connect, e, native, pv
from tests.vnic.bench import (
    EVERYTHING,
    MIB,
    PAGE,
    events,
    hw_counters,
    memory,
    odp_counters,
    refused,
    statuses,
)
from tests.vnic.peer import Peer

SIZE_MAX = 2**64 - 1


def registration_errno(end, address, length, access, iova=None):
    """Of `ibv_reg_mr_iova2`, which takes values that pyverbs would not pass on."""
    verbs = ctypes.CDLL("libibverbs.so.1", use_errno=True)
    verbs.ibv_alloc_pd.restype = verbs.ibv_reg_mr_iova2.restype = ctypes.c_void_p
    pd = ctypes.c_void_p(verbs.ibv_alloc_pd(ctypes.c_void_p(native.pointer(end.context))))
    numbers = map(ctypes.c_uint64, (address, length, address if iova is None else iova))
    return 0 if verbs.ibv_reg_mr_iova2(pd, *numbers, int(access)) else ctypes.get_errno()


@pytest.mark.parametrize(
    ("access", "code"),
    [
        (Access.NONE, 0),
        (Access.REMOTE_READ | Access.RELAXED_ORDERING, 0),
        (Access.REMOTE_WRITE, errno.EINVAL),
        (Access.REMOTE_ATOMIC, errno.EINVAL),
        (1 << 12, errno.EINVAL),
        (Access.LOCAL_WRITE | Access.FLUSH_GLOBAL, errno.EOPNOTSUPP),
    ],
)
def test_access_flags(bench, access, code):
    assert registration_errno(bench.local, bench.local.map(8).address, 8, access) == code


def test_ranges(bench):
    end, odp = bench.local, Access.ON_DEMAND
    address = end.map(PAGE).address
    read_only = pv.mmap(length=PAGE, prot=mmap.PROT_READ, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, fd=-1)
    cases = {
        "empty": (errno.EINVAL, address, 0, 0),
        "wraps round": (errno.EINVAL, address, SIZE_MAX - 1, 0),
        "unmapped": (errno.EFAULT, PAGE, PAGE, 0),
        "unmapped, on demand": (0, PAGE, PAGE, odp),
        "read-only": (0, read_only, PAGE, Access.REMOTE_READ),
        "read-only, for writing": (errno.EFAULT, read_only, PAGE, Access.LOCAL_WRITE),
        "iova at another offset in its page": (errno.EINVAL, address, 8, 0, 1),
        "implicit": (0, 0, SIZE_MAX, odp),
        "implicit, not on demand": (errno.EINVAL, 0, SIZE_MAX, 0),
        "implicit, with an address": (errno.EINVAL, address, SIZE_MAX, odp),
        "implicit, with an iova": (errno.EINVAL, 0, SIZE_MAX, odp, PAGE),
        "implicit, huge": (errno.EINVAL, 0, SIZE_MAX, odp | Access.HUGETLB),
    }
    found = {name: registration_errno(end, *case[1:]) for name, case in cases.items()}
    pv.munmap(read_only, PAGE)
    assert found == {name: case[0] for name, case in cases.items()}


def test_a_key_stays_stale_when_the_same_memory_is_registered_again(bench):
    buffer, keys = bench.remote.map(8), []
    for _ in range(300):
        region = bench.remote.register(buffer)
        keys.append(region.rkey)
        bench.remote.release(region)
    assert len(set(keys)) == 300
    bench.connect()
    stale = replace(bench.remote.register(buffer), rkey=keys[-1])
    assert bench.write(memory(bench.local, 8)[1], stale) == "REM_ACCESS_ERR"


@pytest.mark.parametrize("kind", ["pinned", "explicit"])
def test_reregistration_changes_the_range_the_access_or_the_pd(bench, kind):
    remote, source = bench.remote, memory(bench.local, PAGE, seed=1)[1]
    access = int(EVERYTHING | (Access.ON_DEMAND if kind == "explicit" else 0))
    old, region = memory(remote, PAGE, kind=kind)
    new, mr, other_pd = remote.map(PAGE), remote.raw(region), pv.PD(remote.context)

    def write(buffer):
        bench.connect()
        return bench.write(source, Span(buffer.address, PAGE, mr.lkey, mr.rkey))

    mr.rereg(e.IBV_REREG_MR_CHANGE_TRANSLATION, addr=new.address, length=PAGE)
    assert (write(old), write(new)) == ("REM_ACCESS_ERR", "SUCCESS")
    assert remote.verify(new, 1).ok
    mr.rereg(e.IBV_REREG_MR_CHANGE_ACCESS, access=access & ~Access.REMOTE_WRITE)
    assert write(new) == "REM_ACCESS_ERR"
    mr.rereg(e.IBV_REREG_MR_CHANGE_ACCESS | e.IBV_REREG_MR_CHANGE_PD, other_pd, access=access)
    assert write(new) == "REM_ACCESS_ERR"
    mr.rereg(e.IBV_REREG_MR_CHANGE_PD, remote.pd)
    assert write(new) == "SUCCESS"
    assert len(odp_counters(bench.card)) == (kind == "explicit")


def test_memlock_counts_the_pages_of_every_registration_and_queue_but_not_odp(bench):
    end = bench.local
    bench.card.set(memlock_bytes=10 * PAGE)
    buffer = end.map(4 * PAGE, offset=1)
    first, _ = end.register(buffer), end.register(buffer)
    for one_more in (lambda: memory(end, 1), lambda: end.create_cq(1), lambda: end.create_srq(1)):
        with refused(errno.ENOMEM):
            one_more()
    memory(end, 64 * MIB, kind="explicit")
    end.release(first)
    memory(end, 5 * PAGE)


def become_ordinary(_, limit):
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))
    libc = ctypes.CDLL(None)
    version_3, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capset(version_3, no_capabilities) == 0


def test_the_processs_own_memlock_limit_holds_without_cap_ipc_lock(bench):
    bench.card.set(memlock_bytes=0)
    with Peer() as peer:
        peer.open(bench.local.port).call(become_ordinary, 16 * PAGE)
        memory(peer, 16 * PAGE)
        with refused(errno.ENOMEM):
            memory(peer, 1)
        peer.call(become_ordinary, 0)
        with refused(errno.EPERM):
            memory(peer, 1)
        memory(peer, MIB, kind="explicit")


@pytest.mark.parametrize(("flags", "shared"), [(mmap.MAP_PRIVATE, False), (mmap.MAP_SHARED, True)])
def test_the_nic_keeps_the_pinned_pages_that_the_process_discards(bench, flags, shared):
    bench.connect()
    pages = mmap.mmap(-1, 3 * PAGE, flags | mmap.MAP_ANONYMOUS)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    source_buffer, source = memory(bench.local, 3 * PAGE)
    bench.local.write(source_buffer, b"x" * 3 * PAGE)
    with pv.MR(bench.remote.pd, 3 * PAGE, int(EVERYTHING), address=address) as mr:
        for page in (0, 2):
            pages.madvise(mmap.MADV_DONTNEED, page * PAGE, PAGE)
        assert bench.write(source, Span(address, 3 * PAGE, mr.lkey, mr.rkey)) == "SUCCESS"
    edge = (b"x" if shared else b"\0") * PAGE
    assert pages[:] == edge + b"x" * PAGE + edge


class Window:
    """A window of the responder's, onto 64 bytes in the middle of an MR that grants no remote access."""

    def __init__(self, bench, kind):
        self.bench, self.end, self.kind = bench, bench.remote, kind
        bench.connect()
        self.buffer, self.region = memory(self.end, 256, Access.LOCAL_WRITE | Access.MW_BIND)
        self.source = memory(bench.local, 64, seed=1)[1]
        self.raw = pv.MW(self.end.pd, kind)

    def bind(self, access=Access.REMOTE_WRITE, length=64):
        info = pv.MWBindInfo(self.end.raw(self.region), self.region.address + 64, length, int(access))
        if self.kind == 1:
            self.end.raw(self.bench.far).bind_mw(self.raw, pv.MWBind(info, e.IBV_SEND_SIGNALED))
            rkey = self.raw.rkey
        else:
            request = pv.SendWR(opcode=e.IBV_WR_BIND_MW)
            request.set_bind_wr(self.raw, info)
            self.end.raw(self.bench.far).post_send(request)
            rkey = request.rkey
        self.span = Span(self.region.address + 64, 64, 0, rkey)
        return statuses(self.end, self.bench.far.send_cq)[0]

    def invalidate(self, end, qp, opcode):
        request = pv.SendWR(opcode=opcode, num_sge=1, sg=[pv.SGE(self.source.address, 8, self.source.lkey)])
        request.imm_data = self.span.rkey
        end.raw(qp).post_send(request)
        return statuses(end, qp.send_cq)[0]

    def write(self, span=None):
        return self.bench.write(self.source, span or self.span)


@pytest.mark.parametrize("kind", [1, 2])
@pytest.mark.parametrize("offset", [-1, 1])
def test_a_window_opens_its_range_and_no_more(bench, kind, offset):
    window = Window(bench, kind)
    bench.remote.guard(window.buffer, [(64, 64)])
    assert (window.bind(), window.write()) == ("SUCCESS", "SUCCESS")
    assert window.write(window.span.span(offset, 64)) == "REM_ACCESS_ERR"
    assert bench.remote.verify(window.buffer, 1, [(64, 64)]).ok


@pytest.mark.parametrize("kind", [1, 2])
@pytest.mark.parametrize("how", ["read-only", "deallocated", "its MR is gone"])
def test_a_window_that_grants_no_write(bench, kind, how):
    window = Window(bench, kind)
    assert window.bind(Access.REMOTE_READ if how == "read-only" else Access.REMOTE_WRITE) == "SUCCESS"
    if how == "deallocated":
        window.raw.close()
    elif how == "its MR is gone":
        bench.remote.release(window.region)
    assert window.write() == "REM_ACCESS_ERR"


@pytest.mark.parametrize("length", [64, 0])
def test_binding_a_type_1_window_again_revokes_its_old_key(bench, length):
    window = Window(bench, 1)
    window.bind()
    old = window.span
    assert window.bind(length=length) == "SUCCESS"
    assert window.write(old if length else None) == "REM_ACCESS_ERR"


@pytest.mark.parametrize(("kind", "expected"), [(1, "SUCCESS"), (2, "REM_ACCESS_ERR")])
def test_only_a_type_2_window_is_tied_to_its_qp(bench, kind, expected):
    window = Window(bench, kind)
    window.bind()
    bench.near, _ = connect(bench.local, bench.remote, QpConfig())
    assert window.write() == expected


def test_a_type_2_window_must_be_invalidated_before_it_is_bound_again(bench):
    window = Window(bench, 2)
    assert window.bind() == "SUCCESS"
    assert window.invalidate(bench.remote, bench.far, e.IBV_WR_LOCAL_INV) == "SUCCESS"
    assert (window.bind(), window.write()) == ("SUCCESS", "SUCCESS")
    bench.remote.post_recv(bench.far, window.region)
    assert window.bind() == "MW_BIND_ERR"
    assert statuses(bench.remote, bench.far.recv_cq) == ["WR_FLUSH_ERR"]
    assert (bench.states(), events(bench.remote, 0)) == (("RTS", "ERR"), [])
    assert hw_counters(bench.card).items() >= {"req_cqe_error": 1, "resp_cqe_flush_error": 1}.items()


def test_a_send_with_invalidate_closes_a_type_2_window_and_tells_the_receiver(bench):
    window = Window(bench, 2)
    window.bind()
    bench.remote.post_recv(bench.far, window.region)
    assert window.invalidate(bench.local, bench.near, e.IBV_WR_SEND_WITH_INV) == "SUCCESS"
    _, (received,) = bench.remote.raw(bench.far.recv_cq).poll()
    assert received.wc_flags & e.IBV_WC_WITH_INV
    assert received.imm_data & 0xFFFFFFFF == window.span.rkey
    assert window.write() == "REM_ACCESS_ERR"


def test_a_type_1_window_cannot_be_invalidated_by_a_send(bench):
    window = Window(bench, 1)
    window.bind()
    bench.remote.post_recv(bench.far, window.region)
    assert window.invalidate(bench.local, bench.near, e.IBV_WR_SEND_WITH_INV) == "REM_ACCESS_ERR"
    bench.connect()
    assert window.write() == "SUCCESS"
