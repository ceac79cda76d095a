"""Runs a two-sided program over loopback: `python -m tests.vnic.server_and_client PROGRAM ARGUMENT...`.

It serves for perftest, the pingpong examples and ucx_perftest, which all take `-p PORT` and the server's
address. The client's output goes to standard output, and the status is 0 only if both sides succeed.
"""

import socket
import subprocess
import sys
import time

import psutil

DEADLINE = 240


def run(command):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*command, "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + DEADLINE
            while server.poll() is None and not _listens(server.pid) and time.monotonic() < deadline:
                time.sleep(0.005)
            client = subprocess.run([*command, "127.0.0.1"], timeout=DEADLINE)
            return client.returncode or server.wait(DEADLINE)
        finally:
            server.kill()


def _listens(pid):
    return any(each.status == psutil.CONN_LISTEN for each in psutil.Process(pid).net_connections("tcp"))


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
