"""`t0x report`."""

import argparse
import os
from typing import Any

from t0x.cli.flags import CommaSeparated


def add_report(commands: Any) -> None:
    summary = "Make figures, tables, learning curves and a page of errors from evaluations and training runs."
    parser = commands.add_parser("report", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument(
        "results",
        nargs="+",
        metavar="RESULTS",
        help="output folders of `t0x eval` or `t0x train`; the first is the baseline",
    )
    parser.add_argument("--output_dir", help="default: `report` in the first folder, or `comparison` for several")
    parser.add_argument(
        "--names",
        action=CommaSeparated,
        metavar="A,B",
        help="a name for each run, comma-separated (default: the folders')",
    )
    parser.set_defaults(run=_report)


def _report(flags: argparse.Namespace) -> None:
    from t0x.reports.report import compare

    names = None if flags.names is None else [name.strip() for name in flags.names.split(",")]
    report = compare(flags.results, names=names)
    print(report)
    default = os.path.join(flags.results[0], "report" if len(flags.results) == 1 else "comparison")
    print(f"\nWrote {report.save(flags.output_dir or default)}, with the figures and tables beside it.")
