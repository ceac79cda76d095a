"""How running code reports its progress and learns that it should stop.

Code that works calls `track` and `checkpoint`; whoever started it listens with `watch`. Nothing is
passed between them, so a wait deep inside a scenario can be stopped from a panel.
"""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from rdmalab.errors import Stopped

__all__ = ["checkpoint", "track", "watch"]

Item = TypeVar("Item")
Listener = Callable[[float, str], None]


@dataclass
class _Loop:
    total: int
    done: int = 0
    text: str = ""


@dataclass
class _Watch:
    listener: Listener | None
    stop: threading.Event | None
    outer: "_Watch | None"
    loops: list[_Loop] = field(default_factory=list)
    reached: float = 0.0

    def report(self) -> None:
        fraction = 0.0
        for loop in reversed(self.loops):
            fraction = (loop.done + fraction) / loop.total
        # A step may hold several loops one after another; the bar must not jump back.
        self.reached = max(self.reached, fraction) if len(self.loops) > 1 else fraction
        if self.listener:
            self.listener(self.reached, ": ".join(loop.text for loop in self.loops if loop.text))


_current: ContextVar[_Watch | None] = ContextVar("rdmalab_watch", default=None)


@contextmanager
def watch(listener: Listener | None = None, stop: threading.Event | None = None) -> Iterator[None]:
    """Call `listener(fraction, text)` as the block advances, and end it once `stop` is set."""
    token = _current.set(_Watch(listener, stop, _current.get()))
    try:
        yield
    finally:
        _current.reset(token)


def is_watched() -> bool:
    """Whether someone already shows this code's progress."""
    return _current.get() is not None


def checkpoint() -> None:
    """Raise `Stopped` if the user asked to stop. Cheap: call it in every wait and long loop."""
    current = _current.get()
    while current:
        if current.stop and current.stop.is_set():
            raise Stopped
        current = current.outer


def track(items: Collection[Item], text: str | Callable[[Item], str] = "") -> Iterator[Item]:
    """Yield `items`, with a report and a checkpoint before each. Nested loops share one bar."""
    current = _current.get()
    if current is None:
        yield from items
        return
    loop = _Loop(total=len(items))
    depth = len(current.loops)
    current.loops.append(loop)
    try:
        for item in items:
            checkpoint()
            loop.text = text if isinstance(text, str) else text(item)
            del current.loops[depth + 1 :]  # inner loops that an error left unfinished
            current.report()
            yield item
            loop.done += 1
    finally:
        current.loops[:] = [other for other in current.loops if other is not loop]
