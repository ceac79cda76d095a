"""Starting an ipyparallel engine for the responder, and running a scenario between two engines."""

from __future__ import annotations

import json
import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rdmalab.devices import device as devices
from rdmalab.devices.device import Device
from rdmalab.devices.engines import Engine
from rdmalab.errors import BadInput, Unavailable

if TYPE_CHECKING:
    from rdmalab.results import Result

__all__ = ["run_on_engines", "second_process"]

_START_SECONDS = 180
_CONTROLLER_OPTIONS = (
    "--nodb",
    f"--IPController.registration_timeout={_START_SECONDS}",
    # An engine counts as started at its first heartbeat, and as dead after a minute without one.
    "--HeartMonitor.period=500",
    "--HeartMonitor.max_heartmonitor_misses=120",
)


def _ipyparallel() -> Any:
    try:
        import ipyparallel
    except ImportError as error:
        raise Unavailable(
            f"A second host needs ipyparallel. Run `{sys.executable} -m pip install ipyparallel`."
        ) from error
    return ipyparallel


@contextmanager
def local_cluster(engines: int) -> Iterator[tuple[Any, Any]]:
    """A cluster on this machine, listening on loopback only, and its client. It leaves no file behind."""
    ipp = _ipyparallel()
    with tempfile.TemporaryDirectory(prefix="rdmalab-") as profile:
        cluster = ipp.Cluster(
            n=engines,
            profile_dir=profile,
            log_level=logging.ERROR,
            controller_ip="127.0.0.1",
            controller_location="127.0.0.1",
            controller_args=list(_CONTROLLER_OPTIONS),
        )
        # The default of 5 s is too short for a crowded machine.
        cluster.config.EngineLauncher.engine_args = [f"--IPEngine.timeout={_START_SECONDS}"]
        with ExitStack() as stack:
            stack.callback(cluster.stop_cluster_sync)
            try:
                cluster.start_cluster_sync()
                client = stack.enter_context(closing(cluster.connect_client_sync()))
                client.wait_for_engines(engines, timeout=_START_SECONDS, interactive=False)
            except (OSError, RuntimeError, ipp.error.EngineError) as error:
                raise Unavailable(
                    f"ipyparallel did not start ({error}). It needs a loopback interface and a little "
                    "free CPU; `ipcluster start -n 1 --debug` shows its log."
                ) from error
            yield cluster, client


@contextmanager
def second_process(nic: Device) -> Iterator[Device]:
    """A handle on the same port whose scenarios put their responder in a new process on this machine."""
    if not isinstance(nic, Device):
        raise BadInput(f"{nic!r} is not a device. Pass what rdmalab.open() returns.")
    with local_cluster(1) as (_, client):
        yield nic.with_peer(Engine(client[client.ids[0]], str(nic.port), gid=nic.port.gid_index))


def run_on_engines(
    scenario: Any,
    cluster: Any,
    device: str | None = None,
    peer_device: str | None = None,
    *,
    deadline: float = 600.0,
) -> Result:
    """Run between the first two engines of an ipyparallel `Cluster`, from a machine that needs no NIC.

    The first requests, on `device`. The second responds on `peer_device`, by default of the same name.
    """
    if not isinstance(cluster, _ipyparallel().Cluster) or cluster.controller is None:
        raise BadInput(f"{cluster!r} is not an ipyparallel Cluster that has been started.")
    with closing(cluster.connect_client_sync()) as client:
        if len(client.ids) < 2:
            raise BadInput(f"This takes two engines, and the cluster has {len(client.ids)} so far.")
        requester, responder = client.ids[:2]
        connection = json.loads(Path(cluster.controller.connection_files["client"]).read_text())
        names = (device, peer_device or device)
        return Engine(client[requester], device, deadline=deadline)._ask(
            _request, scenario, connection, responder, *names
        )


def _request(
    scenario: Any, connection: dict[str, Any], responder: int, mine: str | None, theirs: str | None
) -> Result:
    nic = devices.open(mine)
    with closing(_ipyparallel().Client(connection)) as client:
        return scenario.run(nic.with_peer(Engine(client[responder], theirs, link_layer=nic.link_layer)))
