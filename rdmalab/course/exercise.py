"""An exercise: a checker that says what is wrong with an answer, a hint and a solution."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from rdmalab.course import needs
from rdmalab.course.notes import Note, Tone, folded
from rdmalab.devices import Device
from rdmalab.errors import RdmaLabError, Unsupported

Checker = Callable[[Any, Device], str | None]


class Wrong(Exception):
    """What is wrong with an answer, in the learner's terms."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Wrong(otherwise)


@dataclass(frozen=True)
class Exercise:
    """`solution` is source text that binds the exercise's `name`, as the learner's cell does."""

    name: str
    checker: Checker
    hint: str
    solution: str
    needs: tuple[str, ...]

    def check(self, answer: Any, nic: Device) -> Note:
        """The verdict. Whatever the answer raises is part of it, so that Run All goes on."""
        try:
            needs.require(nic, self.needs)
            if has_gap(answer):
                return self._retry("open", "Not solved yet.", "Replace each `...` and run the cell again.")
            return Note("right", "Solved.", self.checker(answer, nic) or "")
        except Unsupported as why:
            return needs.skipped(nic, self.needs, why)
        except (Wrong, RdmaLabError) as fault:
            return self._retry("wrong", "Not right yet.", str(fault))
        except Exception as error:
            text = f"Trying your answer raised {type(error).__name__}: {error}"
            return self._retry("wrong", "Not right yet.", text)

    def _retry(self, tone: Tone, title: str, text: str) -> Note:
        last_resort = f'\nStill stuck? Run `lesson.solution("{self.name}")` in a new cell.'
        return Note(tone, title, text, folded("Hint", self.hint + last_resort))


def exercise(*, hint: str, solution: str, needs: str = "") -> Callable[[Checker], Exercise]:
    """Make an exercise of a checker, which raises `Wrong` or returns a closing remark."""
    source = textwrap.dedent(solution).strip()
    return lambda checker: Exercise(checker.__name__, checker, hint, source, tuple(needs.split()))


def exercises_of(lesson: int) -> dict[str, Exercise]:
    module = import_module(f"rdmalab.course.exercises.lesson{lesson:02}")
    return {each.name: each for each in vars(module).values() if isinstance(each, Exercise)}


def has_gap(answer: Any) -> bool:
    """Whether a `...` still stands in a value, or in a function's source."""
    if isinstance(answer, Mapping):
        return any(map(has_gap, answer.values()))
    if isinstance(answer, list | tuple | set):
        return any(map(has_gap, answer))
    if not inspect.isfunction(answer):
        return answer is ...
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(answer)))
    except (OSError, SyntaxError):  # no source to read, so the checker decides
        return False
    return any(isinstance(node, ast.Constant) and node.value is ... for node in ast.walk(tree))
