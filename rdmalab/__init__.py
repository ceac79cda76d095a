"""A JupyterLab kit for learning and probing RDMA.

Names are imported on first use, so that `rdmalab exec` and `rdmalab doctor` start fast and work
without pyverbs.
"""

import sys
from importlib import import_module
from typing import Any

if sys.platform != "linux":
    raise ImportError(
        "rdmalab needs Linux, because libibverbs exists only there. On Windows use WSL 2 with "
        "Debian or Ubuntu; on macOS use a Linux virtual machine or container; on either, Binder "
        "runs the course in a browser. No RDMA NIC is needed on any of them."
    )

__version__ = "0.1.0"

_EXPORTS = {
    "BadInput": "rdmalab.errors",
    "RdmaLabError": "rdmalab.errors",
    "Result": "rdmalab.results",
    "Unsupported": "rdmalab.errors",
    "explain": "rdmalab.spec.statuses",
    "open": "rdmalab.devices",
}

__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'rdmalab' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
