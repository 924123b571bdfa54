"""`t0x check`."""

import argparse
from typing import Any

import t0x
from t0x.cli import runs
from t0x.errors import T0xError


def add_check(commands: Any) -> None:
    summary = "Compare this machine's devices with slow references, and time a step of the run that gin describes."
    parser = runs.add_gin_command(commands, "check", summary)
    runs.add_host_flags(parser)
    parser.set_defaults(run=runs.on_every_host(_check))


def _check(flags: argparse.Namespace) -> object:
    checked = t0x.check_hardware(*flags.gin_file, **runs.gin_options(flags))
    if not checked.passed:
        raise T0xError(f"These devices did not pass the check.\n\n{checked}")
    return checked
