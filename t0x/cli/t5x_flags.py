"""The flags of T5X's scripts, so that its users change only the command's name."""

import argparse
import sys
from typing import Any

from t0x.errors import T0xError

_ALWAYS_SO = ("--alsologtostderr", "--logtostderr")
_FOR_ABSL = ("--verbosity", "-v", "--stderrthreshold", "--log_dir")
_FOR_FIDDLE = ("--fdl_config", "--fdl_config_file", "--fiddler")


def add_t5x_flags(parser: argparse.ArgumentParser) -> None:
    """The parser must have `gin_bindings`."""
    group = parser.add_argument_group("T5X's flags")
    group.add_argument(
        "--tfds_data_dir",
        action=_Binding,
        const="TFDS_DATA_DIR",
        metavar="DIR",
        help="for SeqIO's TFDS sources",
    )
    group.add_argument(
        "--seqio_additional_cache_dirs",
        action=_Binding,
        const="SEQIO_CACHE_DIRS",
        type=lambda folders: tuple(filter(None, folders.split(","))),
        metavar="A,B",
        help="where SeqIO's cached tasks are",
    )
    group.add_argument(*_ALWAYS_SO, nargs="?", action=_Binding, metavar="BOOL", help="t0x's messages always go there")
    group.add_argument(*_FOR_ABSL, action=_Unused, help=argparse.SUPPRESS)
    group.add_argument(*_FOR_FIDDLE, action=_Refused, help=argparse.SUPPRESS)


def as_switch(text: str) -> bool:
    """absl's switches may have a value."""
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "t", "1")


class _Binding(argparse.Action):
    """Sets the macro in `const`, if there is one, so that a run's config.gin has it."""

    def __call__(self, parser: Any, flags: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        if self.const and value:
            flags.gin_bindings = [*flags.gin_bindings, f"{self.const} = {value!r}"]


class _Unused(argparse.Action):
    def __call__(self, parser: Any, flags: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        print(f"{flag} is unused: it is for absl's logs, and t0x writes its few messages to stderr.", file=sys.stderr)


class _Refused(argparse.Action):
    def __call__(self, parser: Any, flags: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        raise T0xError(f"{flag} is for Fiddle, and t0x reads only T5X's gin files.")
