"""`t0x contamination`."""

import argparse
from typing import Any

from t0x.cli.flags import GIVEN, CommaSeparated
from t0x.cli.runs import add_data_flags


def add_contamination(commands: Any) -> None:
    summary = "Find the evaluation rows that a pretraining corpus holds, and print a table of matches."
    parser = commands.add_parser("contamination", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument(
        "--corpus",
        required=True,
        nargs="+",
        action="extend",
        metavar="FILES",
        help="JSON Lines or text, gzipped or not: files, folders, globs or tfds:NAME[@SPLIT], comma-separated",
    )
    parser.add_argument("--tasks", action=CommaSeparated, help="datasets, tasks or mixtures, comma-separated")
    parser.add_argument("--data", nargs="+", action="extend", metavar="FILE", help="rows of your own to look for")
    parser.add_argument("--templates", metavar="FILE.yaml", help="only the fields that these read are looked for")
    parser.add_argument("--output_dir", required=True, help="for results.json and matches.jsonl; a scan resumes there")
    parser.add_argument("--overwrite", action="store_true", help="replace the results of another check")
    add_data_flags(parser)
    parser.add_argument("--skip_missing", action="store_true", help="leave out datasets with no rows")
    parser.add_argument("--text_field", metavar="NAME", help="the field that holds a document (default: text)")
    parser.add_argument("--min_tokens", type=int, metavar="N", help="consecutive tokens in a match (default: 16)")
    parser.add_argument("--workers", type=int, metavar="N", help="processes (default: one for each core)")
    parser.add_argument("--beam", metavar="OPTIONS", help="run on Apache Beam, as in --beam='--runner=FnApiRunner'")
    parser.set_defaults(run=_find_contamination)


def _find_contamination(flags: argparse.Namespace) -> None:
    from t0x.contamination.check import find_contamination

    given = {name: value for name, value in vars(flags).items() if name not in ("run", GIVEN) and value is not None}
    print(find_contamination(tasks=given.pop("tasks", None), **given))
