"""Stand-ins for a machine's sysfs and `rdma` program, in the layouts that real drivers give them."""

import json
import os

import pytest

from rdmalab.counters import rdma_tool, sysfs


@pytest.fixture
def write_sysfs(tmp_path, monkeypatch):
    monkeypatch.setattr(sysfs, "CLASSES", tmp_path / "class")

    def write(folder, **files):
        path = sysfs.CLASSES / folder
        path.mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (path / name).write_text(f"{value}\n")
        return path

    return write


class RdmaProgram:
    """An `rdma` on PATH that prints what the test last gave it."""

    def __init__(self, folder):
        self.folder = folder
        self.mrs = []
        self.script(
            f'case "$*" in *resource*) f=mrs;; *link*) f=link;; *) f=counts;; esac; /bin/cat {folder}/$f'
        )
        self.publish()

    def script(self, text):
        (self.folder / "rdma").write_text(f"#!/bin/sh\n{text}\n")
        (self.folder / "rdma").chmod(0o755)

    def remove(self):
        (self.folder / "rdma").unlink()

    def register(self, mrn, mrlen, counts=None, device="mlx5_0", pid=None, **more):
        identity = {"ifindex": 0, "ifname": device, "mrn": mrn}
        listed = identity | {"mrlen": mrlen, "pid": pid or os.getpid(), "comm": "python"} | more
        self.mrs.append((listed, identity | (counts or {})))
        self.publish()

    def publish(self):
        (self.folder / "mrs").write_text(json.dumps([listed for listed, _ in self.mrs]))
        (self.folder / "counts").write_text(json.dumps([counts for _, counts in self.mrs]))


@pytest.fixture
def rdma(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(rdma_tool, "OTHER_FOLDERS", ())
    return RdmaProgram(tmp_path)
