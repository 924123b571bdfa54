"""The `t0x` command."""

import argparse
import atexit
import contextlib
import gc
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence

import t0x
from t0x.cli import analysis, check, contamination, convert, infer, prompts, report, runs
from t0x.cli.flags import Parser
from t0x.errors import T0xError, unknown_name
from t0x.runtime.allocator import keep_freed_memory
from t0x.runtime.quiet import quietly, restored

_YOUNG_COLLECTIONS_PER_FULL = 200


def parse(given: Sequence[str]) -> argparse.Namespace:
    parser = Parser("t0x", description=t0x.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"t0x {t0x.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    runs.add_eval(commands)
    infer.add_infer(commands)
    runs.add_rerank(commands)
    analysis.add_ensemble(commands)
    analysis.add_select(commands)
    analysis.add_calibration(commands)
    runs.add_train(commands)
    runs.add_plan(commands)
    check.add_check(commands)
    report.add_report(commands)
    contamination.add_contamination(commands)
    prompts.add_prompts(commands)
    convert.add_convert(commands)
    # `--gin.NAME=value` is short for `--gin_bindings=NAME=value`, and takes effect in the same order.
    flags, unknown = parser.parse_known_args([re.sub(r"^--gin\.", "--gin_bindings=", argument) for argument in given])
    if unknown:
        raise unknown_name("argument", unknown[0].partition("=")[0], _flags_of(parser, given))
    return flags


def main(arguments: Sequence[str] | None = None) -> int:
    keep_freed_memory()
    # Python would walk every object of every library, several times as they load and again as it exits.
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS_PER_FULL)
    atexit.register(gc.freeze)
    try:
        flags = parse(sys.argv[1:] if arguments is None else arguments)
        with quietly(), _own_messages(), _no_bars_in_files():
            flags.run(flags)
    except BrokenPipeError:  # As when piped into `head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (T0xError, OSError) as error:
        print(f"t0x: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _flags_of(parser: argparse.ArgumentParser, words: Sequence[str]) -> list[str]:
    """Of the command that the first words name."""
    for action in parser._actions:
        if isinstance(action.choices, dict) and words and words[0] in action.choices:
            return _flags_of(action.choices[words[0]], words[1:])
    return [flag for action in parser._actions for flag in action.option_strings]


@contextlib.contextmanager
def _no_bars_in_files() -> Iterator[None]:
    """Those of other libraries, as they download. t0x's own progress is then plain lines."""
    with restored("TQDM_DISABLE"):
        if not (sys.stderr and sys.stderr.isatty()):
            os.environ.setdefault("TQDM_DISABLE", "1")
        yield


@contextlib.contextmanager
def _own_messages() -> Iterator[None]:
    logger = logging.getLogger("t0x")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:  # A caller in Python may have replaced stderr, and may close it.
        logger.handlers, logger.propagate = [], True
