"""What X-ray's tracing costs, switched off and on.

The peer is the same library built with its tracing compiled out. Each build runs in processes of its own,
in interleaved rounds. Run: .venv/bin/python benchmarks/xray.py [FOLDER TO KEEP THE BUILDS IN]
"""

import ctypes
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from rdmalab import vnic
from rdmalab.verbs import Endpoint, connect, e, native, ports, pv

CHECKOUT = Path(__file__).parents[1]
# Where a process's code and data fall moves its speed by a few per cent, so each build gets several.
PROCESSES, ROUNDS = 8, 15
MOST_OFF, MOST_ON = 1.03, 2.0
LOADS = {"8 B from C": (8, 10_000), "8 B from pyverbs": (8, 4_000), "64 KiB from pyverbs": (65536, 1_000)}
C_LOOP = """
#include <infiniband/verbs.h>
int writes(struct ibv_qp *qp, uint64_t from, uint32_t lkey, uint64_t to, uint32_t rkey, int count) {
  struct ibv_sge sge = {from, 8, lkey};
  struct ibv_send_wr *bad, request = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
                                      .send_flags = IBV_SEND_SIGNALED, .wr.rdma = {to, rkey}};
  struct ibv_wc wc = {0};
  while (count-- && !wc.status && !ibv_post_send(qp, &request, &bad))
    while (!ibv_poll_cq(qp->send_cq, 1, &wc))
      ;
  return count + 1 || wc.status;
}
"""


def build(folder: Path, flags: str) -> Path:
    command = [sys.executable, "setup.py", "-q", "build_ext", "-b", folder, "-t", folder / "objects"]
    subprocess.run(command, cwd=CHECKOUT, env={**os.environ, "CPPFLAGS": flags}, check=True)
    return folder / "rdmalab/vnic/librdmalab_vnic.so"


def writers(local: Endpoint, remote: Endpoint, c_loop: Path) -> dict[str, Callable[[int, int], None]]:
    """Loops that post a write and poll for its completion, `count` times."""
    qp, _ = connect(local, remote)
    source, target = (end.register(end.map(65536)) for end in (local, remote))
    post, poll = local.raw(qp).post_send, local.raw(qp.send_cq).poll
    writes = ctypes.CDLL(str(c_loop)).writes
    writes.argtypes = (ctypes.c_void_p, *[ctypes.c_uint64, ctypes.c_uint32] * 2, ctypes.c_int)

    def from_c(_size: int, count: int) -> None:
        raw = native.pointer(local.raw(qp))
        assert not writes(raw, source.address, source.lkey, target.address, target.rkey, count)

    def from_pyverbs(size: int, count: int) -> None:
        request = pv.SendWR(0, e.IBV_WR_RDMA_WRITE, 1, sg=[pv.SGE(source.address, size, source.lkey)])
        request.set_wr_rdma(target.rkey, target.address)
        for _ in range(count):
            post(request)
            while not poll(1)[0]:
                pass

    return {name: from_c if name.endswith("C") else from_pyverbs for name in LOADS}


def serve(pipe: Connection, library: Path, c_loop: Path) -> None:
    os.environ["RDMALAB_VNIC_LIBRARY"] = str(library)
    card = vnic.attach()
    port = ports.query_ports(card.name)[0]
    with Endpoint(port) as local, Endpoint(port) as remote:
        loops = writers(local, remote, c_loop)
        while order := pipe.recv():
            load, tracers = order
            size, count = LOADS[load]
            card.set(tracers=tracers)
            before, start = card.report("trace", 2**63)["next"], time.thread_time()
            loops[load](size, count)
            seconds = time.thread_time() - start
            pipe.send((seconds / count, card.report("trace", 2**63)["next"] - before))


def measure(libraries: dict[str, Path], c_loop: Path) -> dict[tuple[str, str], list[float]]:
    """For each load and condition, the median seconds a write in each process."""
    conditions = [("compiled out", "without", 1), ("off", "with", 0), ("on", "with", 1)]
    medians = defaultdict(list)
    for _ in range(PROCESSES):
        pipes, processes, times = {}, [], defaultdict(list)
        for name, library in libraries.items():
            pipes[name], theirs = multiprocessing.Pipe()
            processes.append(
                multiprocessing.Process(target=serve, args=(theirs, library, c_loop), daemon=True)
            )
            processes[-1].start()
            theirs.close()
        for number in range(ROUNDS):
            for load in LOADS:
                for condition, name, tracers in conditions[number % 3 :] + conditions[: number % 3]:
                    pipes[name].send((load, tracers))
                    seconds, events = pipes[name].recv()
                    assert bool(events) == (condition == "on"), f"{events} events with tracing {condition}"
                    times[load, condition].append(seconds)
        for pipe, process in zip(pipes.values(), processes, strict=True):
            pipe.send(None)
            process.join()
        for case, samples in times.items():
            medians[case].append(statistics.median(samples))
    return medians


def reading_cost(c_loop: Path) -> str:
    import rdmalab

    nic = rdmalab.open("virtual")
    with nic.ends() as ends:
        trace = nic.trace()
        writers(*ends, c_loop)["8 B from C"](8, 100_000)
        start = time.thread_time()
        trace.stop()
        stopped = time.thread_time()
        events = len(trace.frame)
    decoded = time.thread_time()
    return f"{events:,} events take {stopped - start:.2f} s to fetch and {decoded - stopped:.2f} s to decode"


def main(folder: Path) -> int:
    flags = {"with": "", "without": "-DVNIC_WITHOUT_TRACE"}
    libraries = {name: build(folder / name, flag) for name, flag in flags.items()}
    c_loop = folder / "loop.so"
    compiler = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", "-xc", "-", "-o", str(c_loop)]
    subprocess.run(compiler, input=C_LOOP, text=True, check=True)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    medians, met = measure(libraries, c_loop), True
    print(f"{'One write, post to poll':24}{'compiled out':>14}{'off':>24}{'on':>24}")
    for load in LOADS:
        peer, line = medians[load, "compiled out"], ""
        for condition, most in (("off", MOST_OFF), ("on", MOST_ON)):
            ratios = [ours / theirs for ours, theirs in zip(medians[load, condition], peer, strict=True)]
            line += f"{statistics.median(ratios):9.3f}× ({min(ratios):.2f} to {max(ratios):.2f})"
            met &= statistics.median(ratios) < most
        print(f"{load:24}{statistics.median(peer) * 1e9:11.0f} ns{line}")
    print(reading_cost(c_loop))
    return 0 if met else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve()))
