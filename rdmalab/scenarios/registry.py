"""Finds the scenarios in this package, so that a new one needs no line anywhere else."""

import pkgutil
from importlib import import_module
from pathlib import Path
from types import ModuleType

from rdmalab.errors import unknown
from rdmalab.scenarios.base import Scenario, command_name


def scenarios() -> dict[str, type[Scenario]]:
    """Every built-in scenario by its command-line name."""
    found = [each for module in _module_names() for each in _defined_in(_import(module))]
    return {scenario.name: scenario for scenario in sorted(found, key=lambda each: each.name)}


def built_in(name: str) -> type[Scenario] | None:
    """The scenario called `odp-faults`, `odp_faults` or `OdpFaults`, importing as little as it can."""
    name = command_name(name)
    module = name.replace("-", "_")
    if module in _module_names():
        for scenario in _defined_in(_import(module)):
            if scenario.name == name:
                return scenario
    return scenarios().get(name)


def find(name: str) -> type[Scenario]:
    """Like `built_in`, but an unknown name is bad input."""
    scenario = built_in(name)
    if scenario is None:
        raise unknown("scenario", name, scenarios())
    return scenario


def _module_names() -> list[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return [module.name for module in modules if not module.name.startswith("_")]


def _import(module: str) -> ModuleType:
    return import_module(f"{__package__}.{module}")


def _defined_in(module: ModuleType) -> list[type[Scenario]]:
    return [
        value
        for name, value in vars(module).items()
        if isinstance(value, type)
        and issubclass(value, Scenario)
        and value is not Scenario
        and value.__module__.startswith(module.__name__)
        and not name.startswith("_")
    ]
