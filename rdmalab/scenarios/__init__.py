"""Experiments, one a file: `odp_faults.py` holds `OdpFaults`, run as `rdmalab run odp-faults`."""

from typing import Any

from rdmalab.errors import require_linux
from rdmalab.scenarios import registry
from rdmalab.scenarios.base import Scenario as Scenario
from rdmalab.scenarios.fields import Seconds as Seconds
from rdmalab.scenarios.fields import Size as Size
from rdmalab.scenarios.fields import param as param

require_linux()


def __getattr__(name: str) -> Any:
    if name == "__all__":  # it names every scenario, and finding those imports them
        return __dir__()
    scenario = registry.built_in(name) if name[0].isupper() else None
    if scenario is None:
        raise AttributeError(f"module 'rdmalab.scenarios' has no attribute {name!r}")
    return scenario


def __dir__() -> list[str]:
    scenarios = [scenario.__name__ for scenario in registry.scenarios().values()]
    return ["Scenario", "Seconds", "Size", "param", *scenarios]
