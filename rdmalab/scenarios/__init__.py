"""Experiments, one a file: `odp_faults.py` holds `OdpFaults`, run as `rdmalab run odp-faults`."""

from typing import Any

from rdmalab.errors import require_linux
from rdmalab.scenarios import registry
from rdmalab.scenarios.base import Scenario
from rdmalab.scenarios.fields import Seconds, Size, param

__all__ = ["Scenario", "Seconds", "Size", "param"]

require_linux()


def __getattr__(name: str) -> Any:
    scenario = registry.built_in(name) if name[0].isupper() else None
    if scenario is None:
        raise AttributeError(f"module 'rdmalab.scenarios' has no attribute {name!r}")
    return scenario


def __dir__() -> list[str]:
    return [*__all__, *(scenario.__name__ for scenario in registry.scenarios().values())]
