"""How far a job has come: a bar on a terminal or in a notebook, and plain lines in a file or a pipe."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Self, TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")

# Between lines. The wait grows with the job's age, so that a day's log stays short.
_SHORTEST_WAIT, _LONGEST_WAIT, _SHARE_OF_AGE = 10.0, 300.0, 0.1


def is_interactive() -> bool:
    """Whether standard error can redraw a line. A notebook's can, though it is no terminal."""
    return sys.stderr is not None and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


def _is_leader() -> bool:
    """A job that has not imported JAX has one host, and should not wait for that import."""
    hosts = sys.modules.get("t0x.runtime.hosts")
    return hosts is None or bool(hosts.is_leader())


def shown(
    items: Iterable[Item], description: str, unit: str, total: int | None = None, delay: float = 0
) -> Iterator[Item]:
    """The items, with the progress of a loop over them."""
    with Progress(description, len(items) if isinstance(items, Sized) else total, unit, delay=delay) as progress:
        for item in items:
            yield item
            progress.update()


class Progress:
    """A context manager. Only the first host shows it.

    With `leave`, its last state stays on show. Nothing is shown for the first `delay` seconds.
    """

    def __init__(
        self,
        description: str,
        total: int | None,
        unit: str,
        *,
        initial: int = 0,
        leave: bool = False,
        delay: float = 0,
        hidden: bool = False,
    ) -> None:
        self.n, self.note = initial, ""  # The note follows the figures.
        self._description, self._total, self._unit, self._initial = description, total, unit, initial
        self._leave, self._is_hidden = leave, hidden or sys.stderr is None or not _is_leader()
        self._started = time.monotonic()
        self._printed, self._printed_age = initial, 0.0
        self._due = self._started + max(delay, _SHORTEST_WAIT)
        self._bar = None
        if is_interactive() and not self._is_hidden:
            self._bar = tqdm(
                None, description, total, leave, mininterval=1, disable=False, unit=unit, initial=initial, delay=delay
            )

    def update(self, count: int = 1) -> None:
        self.n += count
        if self._bar is not None:
            self._bar.set_postfix_str(self.note, refresh=False)
            self._bar.update(count)
        elif time.monotonic() >= self._due:
            self._print()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
        elif self.n != self._printed and (self._leave or self._printed != self._initial):
            self._print()

    def _print(self) -> None:
        age = time.monotonic() - self._started
        self._due = self._started + age + min(max(_SHORTEST_WAIT, _SHARE_OF_AGE * age), _LONGEST_WAIT)
        done, seconds = self.n - self._printed, age - self._printed_age  # Since the last line: the first compiles.
        self._printed, self._printed_age = self.n, age
        count = f"{self.n:,} of {self._total:,}" if self._total else f"{self.n:,}"
        parts = [f"{count} {self._unit}s in {tqdm.format_interval(age)}"]
        if self._total and done and self.n < self._total:
            parts.append(f"about {tqdm.format_interval(seconds / done * (self._total - self.n))} left")
        if not self._is_hidden:
            print(f"{self._description}: {', '.join(filter(None, [*parts, self.note]))}", file=sys.stderr, flush=True)
