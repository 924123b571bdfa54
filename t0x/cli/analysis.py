"""The commands that work on saved results, with no model: `t0x ensemble`, `t0x select` and `t0x calibration`."""

import argparse
import json
import os
from collections.abc import Callable
from typing import Any

import t0x
from t0x.errors import T0xError

_RESULTS = "an output folder of `t0x eval`"


def add_ensemble(commands: Any) -> None:
    parser = _add(commands, "ensemble", "Combine the saved scores of each dataset's prompts into one answer per row.")
    parser.add_argument("results", metavar="RESULTS", help=_RESULTS)
    parser.add_argument(
        "--combine",
        choices=("mean", "product", "vote"),
        default="mean",
        help="the mean of the prompts' probabilities (the default), their geometric mean, or a majority vote",
    )
    parser.add_argument("--match_on", metavar="RESULTS", help="for unlabelled rows: the same prompts on labelled ones")
    gives_results(
        parser, lambda flags: t0x.ensemble(flags.results, flags.combine, match_on=flags.match_on), "results", "match_on"
    )


def add_select(commands: Any) -> None:
    parser = _add(commands, "select", "Choose each dataset's best prompt on one split, and report it on another.")
    parser.add_argument("--choose_on", metavar="RESULTS", required=True, help=f"{_RESULTS}, by which to choose")
    parser.add_argument("--report_on", metavar="RESULTS", required=True, help="the same prompts on other rows")
    gives_results(
        parser,
        lambda flags: t0x.select_prompts(choose_on=flags.choose_on, report_on=flags.report_on),
        "choose_on",
        "report_on",
    )


def add_calibration(commands: Any) -> None:
    parser = _add(commands, "calibration", "Measure each prompt's expected calibration error from its saved scores.")
    parser.add_argument("results", metavar="RESULTS", help=_RESULTS)
    parser.add_argument("--bins", type=int, default=10, help="how many bins of equal width (default: 10)")
    parser.add_argument(
        "--table",
        choices=("datasets", "prompts", "bins"),
        default="datasets",
        help="print a line for each of these (default: datasets)",
    )
    parser.add_argument("--json", action="store_true", help="print that table as JSON lines, with every digit")
    parser.set_defaults(run=_calibration)


def gives_results(parser: Any, make: Callable[[argparse.Namespace], "t0x.Results"], *inputs: str) -> None:
    """Completes a command that makes results from others. `inputs` are its flags that name those."""
    parser.add_argument("--output_dir", help="where to write the new results; without it, they are only printed")
    parser.add_argument("--overwrite", action="store_true", help="replace another evaluation's results")

    def run(flags: argparse.Namespace) -> None:
        if flags.overwrite and not flags.output_dir:
            raise T0xError("--overwrite needs --output_dir.")
        for folder in filter(None, (getattr(flags, name) for name in inputs if flags.output_dir)):
            if len({os.path.realpath(os.path.expanduser(own)) for own in (folder, flags.output_dir)}) < 2:
                raise T0xError(f"This job reads {folder}, and would write over it. Choose another output folder.")
        results = make(flags)
        if flags.output_dir:
            results.save(flags.output_dir, flags.overwrite)
        print(results)

    parser.set_defaults(run=run)


def _add(commands: Any, name: str, summary: str) -> Any:
    return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)


def _calibration(flags: argparse.Namespace) -> None:
    calibration = t0x.measure_calibration(flags.results, flags.bins)
    lines = map(json.dumps, getattr(calibration, flags.table))
    print("\n".join(lines) if flags.json else calibration.as_text(flags.table))
