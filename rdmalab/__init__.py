"""A JupyterLab kit for learning and probing RDMA.

Names are imported on first use, so that `rdmalab exec` and `rdmalab doctor` start fast and work
without pyverbs.
"""

from importlib import import_module
from typing import Any

from rdmalab.errors import require_linux

__version__ = "0.1.0"

_EXPORTS = {
    "BadInput": "rdmalab.errors",
    "RdmaLabError": "rdmalab.errors",
    "Result": "rdmalab.results",
    "Unsupported": "rdmalab.errors",
    "doctor": "rdmalab.devices.doctor",
    "explain": "rdmalab.spec.statuses",
    "compare": "rdmalab.results",
    "inspector": "rdmalab.widgets",
    "load": "rdmalab.results",
    "monitor": "rdmalab.widgets",
    "panel": "rdmalab.widgets",
    "sweep": "rdmalab.runs.sweep",
    "open": "rdmalab.devices",
    "Engine": "rdmalab.devices.engines",
    "run_on_engines": "rdmalab.devices.cluster",
    "second_process": "rdmalab.devices.cluster",
}

__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'rdmalab' has no attribute {name!r}")
    if _EXPORTS[name] != "rdmalab.errors":
        require_linux()
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
