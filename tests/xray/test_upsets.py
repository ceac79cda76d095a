"""Explanations of what happens to a card, a process or a message while it is in use."""

import ctypes
import errno
import os
import resource

from rdmalab import vnic
from rdmalab.verbs import QpConfig, connect, pv
from tests.vnic.bench import PAGE, endless, memory, refused
from tests.vnic.peer import Peer
from tests.vnic.test_memory import become_ordinary
from tests.xray.lab import number, says


def test_a_command_to_a_removed_card(capfd):
    card = vnic.attach(fresh=True)
    card.set(explain=True)
    with pv.Context(name=card.name) as context:
        card.remove()
        with refused(errno.EIO):
            context.query_port(1)
    assert "query_port: the device has been removed." in capfd.readouterr().err


def test_a_memlock_limit_of_nothing(lab):
    lab.card.set(memlock_bytes=0)
    with Peer() as peer:
        peer.open(lab.local.port).call(become_ordinary, 0)
        says(lab.refusal("reg_mr", "EPERM", lambda: memory(peer, PAGE)), "memlock limit (ulimit -l) is 0")


def open_with_one_descriptor_left(end):
    limits, lowest_free = resource.getrlimit(resource.RLIMIT_NOFILE), os.dup(0)
    os.close(lowest_free)
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + 1, limits[1]))
    try:
        pv.Context(name=end.port.device).close()
    except pv.PyverbsError:
        return "refused"
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    return "opened"


def test_a_context_with_no_descriptor_for_its_events(lab):
    with Peer() as peer:
        assert peer.open(lab.local.port).call(open_with_one_descriptor_left) == "refused"
    assert lab.nic.why().code == errno.EMFILE
    says(lab.nic.why(), "no file descriptor left for asynchronous events")


def test_a_responder_that_is_reset_under_way(lab):
    lab.connect(timeout=1, retry_cnt=0)
    source, destination = endless(lab.local), endless(lab.remote)
    lab.local.post_write(lab.near, source, destination)
    lab.remote.move_qp(lab.far, "RESET")
    says(lab.failure("RETRY_EXC_ERR"), f"QP {number(lab.far)}", "is in state RESET")


def forbid_tracing(end):
    pr_set_dumpable = 4
    assert ctypes.CDLL(None).prctl(pr_set_dumpable, 0) == 0


def test_a_peer_whose_memory_the_kernel_shields(lab):
    with Peer() as near, Peer() as far:
        qp, _ = connect(near.open(lab.local.port), far.open(lab.local.port), QpConfig(timeout=1, retry_cnt=0))
        source, target = memory(near, PAGE)[1], memory(far, PAGE)[1]
        near.call(become_ordinary, 0)
        far.call(forbid_tracing)
        near.post_write(qp, source, target)
        note = lab.failure("RETRY_EXC_ERR", near, qp.send_cq)
    says(note, "does not let this process reach the memory of process", f"errno {errno.EPERM}")
