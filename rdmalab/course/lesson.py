"""The `lesson` object of a notebook."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from rdmalab.course import needs, published
from rdmalab.course.exercise import Exercise, exercises_of, has_gap
from rdmalab.course.notes import Note, Tone, prose
from rdmalab.devices import Device
from rdmalab.errors import BadInput, unknown

if TYPE_CHECKING:
    from IPython.display import Markdown

LESSONS = range(1, 15)
_YES_AND_NO = {"true": "yes", "false": "no"}


class Lesson:
    """Checks one lesson's exercises on `nic`, keeps the learner's predictions, and adds `%%needs`."""

    def __init__(self, number: int, nic: Device) -> None:
        if number not in LESSONS:
            raise unknown("lesson", number, LESSONS)
        if not isinstance(nic, Device):
            raise BadInput(f"A lesson needs the device that rdmalab.open() returns, not {nic!r}.")
        self.number, self.nic = number, nic
        self._predictions: dict[str, Any] = {}
        needs.register()

    def __repr__(self) -> str:
        return f"<Lesson {self.number} on {self.nic.name}>"

    def check(self, name: str, answer: Any) -> Note:
        """Say whether an answer is right, and if not, what is wrong with it."""
        return self._exercise(name).check(answer, self.nic)

    def hint(self, name: str) -> Note:
        return Note("plain", "Hint.", self._exercise(name).hint)

    def solution(self, name: str) -> Markdown:
        from IPython.display import Markdown

        return Markdown(f"```python\n{self._exercise(name).solution}\n```")

    def predict(self, name: str, guess: Any) -> Note:
        """Keep a guess for `reveal`."""
        self._predictions[name] = guess
        if has_gap(guess):
            return Note("open", "Your prediction?", "Put it in place of `...` and run the cell again.")
        return Note("plain", "Noted:", f"{_shown(guess)}. Now measure.")

    def reveal(self, name: str, seen: Any, unit: str = "", *, within: float = 1) -> Note:
        """Set what was measured against the guess. A number may be off by the factor `within`."""
        guess = self._predictions.get(name, ...)
        tone: Tone
        if pd.isna(seen) is True:
            return Note("skipped", f"{self.nic.name} does not report this.")
        if has_gap(guess):
            tone, title = "plain", "No prediction made."
        elif _agree(guess, seen, within):
            tone, title = "right", f"You predicted {_shown(guess, unit)}."
        else:
            tone, title = "open", f"A surprise: you predicted {_shown(guess, unit)}."
        outcome = f"Seen on {self.nic.name} ({self.nic.kind}): {_shown(seen, unit)}."
        is_measured = isinstance(seen, float)  # and so differs from run to run
        return Note(tone, title, markup=prose(outcome)) if is_measured else Note(tone, title, outcome)

    def published(self, topic: str, yours: Mapping[str, float] | None = None, *, only: str = "") -> Note:
        """Your figures, in the topic's unit, above the published ones whose label contains `only`."""
        return published.beside(self.nic, topic, yours or {}, only)

    def _exercise(self, name: str) -> Exercise:
        exercises = exercises_of(self.number)
        if name not in exercises:
            raise unknown("exercise", name, exercises)
        return exercises[name]


def _shown(value: Any, unit: str = "") -> str:
    if isinstance(value, float):
        return f"{value:,.0f} {unit}".strip() if abs(value) >= 100 else f"{value:.3g} {unit}".strip()
    return f"{_YES_AND_NO.get(str(value).lower(), value)} {unit}".strip()


def _agree(guess: Any, seen: Any, within: float) -> bool:
    if isinstance(guess, Real) and isinstance(seen, Real):
        return float(seen) / within <= float(guess) <= float(seen) * within
    return _shown(guess).casefold() == _shown(seen).casefold()
