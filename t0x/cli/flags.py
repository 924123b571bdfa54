"""Flags that are given twice. argparse would keep the last value, and drop the first in silence."""

import argparse
from typing import Any

from t0x.errors import T0xError

GIVEN = "given_flags"  # Where the parsed flags note which of them were given.


class Parser(argparse.ArgumentParser):
    """Refuses a second, different value for a flag that takes one. The parsers of its commands do too."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _Once)


class _Once(argparse.Action):
    def __call__(self, parser: Any, flags: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        given = vars(flags).setdefault(GIVEN, set())
        if self.dest in given and (earlier := getattr(flags, self.dest)) != value:
            raise T0xError(f"{flag} takes one value, and was given both {earlier} and {value}.")
        given.add(self.dest)
        setattr(flags, self.dest, value)


class CommaSeparated(argparse.Action):
    """`--tasks a --tasks b` is `--tasks a,b`."""

    def __call__(self, parser: Any, flags: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        earlier = getattr(flags, self.dest)
        setattr(flags, self.dest, value if earlier is None else f"{earlier},{value}")
