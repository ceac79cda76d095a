"""scripts/setup on pretended machines: its PATH holds only stand-ins that record what they are asked."""

import shutil

import pytest

from tests.platform.machines import CHECKOUT, run

REAL_PROGRAMS = ("bash", "cat", "cksum", "dirname", "env", "find", "readlink", "sort", "uname", "xargs")


class Machine:
    def __init__(self, folder):
        self.checkout, self.programs, self.log = folder / "checkout", folder / "bin", folder / "log"
        shutil.copytree(CHECKOUT / "scripts", self.checkout / "scripts")
        for name in (
            "pyproject.toml",
            "setup.py",
            "rdmalab/vnic/src/a.c",
            "rdmalab/vnic/a.so",
            ".venv/bin/pip",
        ):
            self.write(self.checkout / name, "")
        self.write(self.checkout / ".venv/bin/python", f'echo "python $*" >>{self.log}')
        self.has("python", "")
        for name in REAL_PROGRAMS:
            (self.programs / name).symlink_to(shutil.which(name))
        self.has("id", "echo 1000")
        self.has("sudo", f'echo sudo >>{self.log}; exec "$@"')
        self.has("apt-get", f'echo "apt-get $*" >>{self.log}')
        self.lacks_packages("none")

    def write(self, path, script):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def has(self, program, script):
        self.write(self.programs / program, script)

    def lacks_packages(self, pattern, version="44.0-2"):
        self.has("dpkg-query", f'case "$4" in {pattern}) exit 1;; esac; echo "installed {version}"')

    def set_up(self, *arguments, status=0):
        self.log.write_text("")
        environment = {"PATH": str(self.programs), "RDMALAB_PYTHON": str(self.programs / "python")}
        said = run(self.checkout / "scripts/setup", *arguments, env=environment, status=status).stderr
        return said, self.log.read_text()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_only_missing_packages_are_installed_and_it_says_which(machine):
    machine.lacks_packages("python3-pyverbs|iproute2|chromium")
    said, did = machine.set_up()
    assert "installing with apt: python3-pyverbs iproute2\n" in said
    assert "sudo" in did
    assert "--no-remove python3-pyverbs iproute2\n" in did


def test_with_nothing_missing_there_is_no_sudo_and_a_second_run_does_nothing(machine):
    [step] = machine.set_up("--test")[1].splitlines()
    assert step.startswith("python -m pip install")
    assert machine.set_up() == ("", "")
    (machine.checkout / "rdmalab/vnic/src/a.c").write_text("changed")
    assert "pip install" in machine.set_up()[1]


@pytest.mark.parametrize("vendor", ["ofed_info", "2410mlnx54-1", "2507.0.11-1 NVIDIA Corporation"])
def test_a_vendors_rdma_core_is_never_added_to(machine, vendor):
    machine.lacks_packages("python3-pyverbs|iproute2", version="44" if vendor == "ofed_info" else vendor)
    if vendor == "ofed_info":
        machine.has("ofed_info", "")
    machine.has("python", 'case "$2" in *pyverbs*) exit 1;; esac')
    said, did = machine.set_up(status=1)
    assert "vendor's repository" in said and "conda" in said
    assert did == ""


def test_a_vendors_complete_stack_is_used_as_it_is(machine):
    machine.lacks_packages("ibverbs-utils|perftest|iproute2", version="2410mlnx54-1")
    assert "--no-remove iproute2\n" in machine.set_up("--test")[1]


@pytest.mark.parametrize(("absent", "advice"), [("apt-get", "dnf install"), ("sudo", "needs root")])
def test_without_apt_or_sudo_it_names_the_route_to_take(machine, absent, advice):
    machine.lacks_packages("python3-pyverbs")
    (machine.programs / absent).unlink()
    said, did = machine.set_up(status=1)
    assert advice in said and "conda" in said
    assert did == ""
