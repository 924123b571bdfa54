"""`t0x prompts`: look at templates, and at what they make of real rows."""

import argparse
import functools
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

import t0x
from t0x.cli.runs import METHODS, add_data_flags, add_own_flags, add_token_flags, given_settings
from t0x.errors import T0xError

_ROLES = {
    "T0": "T0",
    "T0_PLUS": "T0+",
    "T0_PLUS_PLUS": "T0++",
    "HELD_OUT": "held-out",
    "BIAS": "bias",
    "MCP": "MCP",
    "BIG_BENCH": "BIG-bench",
    "LAST_WORD": "LAMBADA",
}


def add_prompts(commands: Any) -> None:
    actions = commands.add_parser("prompts", help="List, render, check or edit templates.").add_subparsers(
        required=True, metavar="ACTION"
    )
    listing = actions.add_parser(
        "list", help="List the datasets and mixtures, or the tasks of one.", allow_abbrev=False
    )
    listing.add_argument("name", nargs="?", metavar="NAME", help="a dataset or a mixture")
    listing.set_defaults(run=_list)
    render = _add_action(actions, "render", "Print a JSON line per template and row.")
    render.add_argument("--seed", type=int, default=0, help="for templates that draw at random (default: 0)")
    render.set_defaults(run=_render)
    check = _add_action(actions, "check", "Find bad rows, and show token lengths, label balance and skip rates.")
    check.add_argument(
        "--method", choices=METHODS, help="check the rows as this method asks them (default: as `t0x eval` would)"
    )
    check.add_argument("--sample", type=int, metavar="N", help="a seeded sample of N rows of each split")
    check.add_argument("--model", help="whose vocabulary to use (default: T5's). Its weights are not read")
    add_token_flags(check)
    check.set_defaults(run=_check)
    edit = _add_action(actions, "edit", "Write templates in a local web page, against real rows and a small model.")
    edit.add_argument("--sample", type=int, metavar="N", help="how many rows to check and to score (default: 100)")
    edit.add_argument("--model", help="on which to try templates (default: google/flan-t5-small)")
    add_token_flags(edit)
    edit.add_argument(
        "--templates_dir",
        type=Path,
        default="templates",
        metavar="DIR",
        help="without --templates, save to DIR/<dataset>/templates.yaml (default: templates)",
    )
    edit.add_argument("--port", type=int, default=0, help="on 127.0.0.1 (default: any that is free)")
    edit.set_defaults(run=_edit)


def _add_action(actions: Any, name: str, summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.add_argument("tasks", nargs="?", metavar="DATASET", help="a dataset, or one task of it; or give --data")
    add_data_flags(parser)
    add_own_flags(parser)
    return parser


def _list(flags: argparse.Namespace) -> None:
    print(_tasks_table(flags.name) if flags.name else _datasets_table())


def _tasks_table(name: str) -> str:
    from tabulate import tabulate

    from t0x.tasks.mixtures import find_tasks

    rows = []
    for task in find_tasks(name):
        template = task.template
        marks = (
            template.original_task,
            template.answer_choices,
            template.choices_in_prompt,
            not task.why_not_flippable,
        )
        rows.append([template.name, task.name, *("yes" if mark else "" for mark in marks)])
    return tabulate(
        rows, ["template", "task", "original task", "choices", "lists them", "flips"], disable_numparse=True
    )


def _datasets_table() -> str:
    from tabulate import tabulate

    from t0x.prompts.p3 import p3
    from t0x.tasks.catalog import CATALOG, find_dataset
    from t0x.tasks.mixtures import MIXTURES

    counts = {name: len(p3().templates(name)) for name in p3().datasets}
    rows = [
        [d.name, counts.get(d.name, 0), d.family if d.role else "", " ".join(_ROLES[str(role.name)] for role in d.role)]
        for d in map(find_dataset, sorted({*counts, *CATALOG}))
    ]
    return (
        f"{tabulate(rows, ['dataset', 'templates', 'family', 'role'])}\n\n"
        f"{sum(counts.values()):,} templates for {len(counts)} datasets. The others have one prompt each.\n"
        f"Mixtures: {', '.join(MIXTURES)}"
    )


def _render(flags: argparse.Namespace) -> None:
    from t0x.evaluation.settings import EvalSettings
    from t0x.prompts.template import RenderError
    from t0x.tasks.mixtures import find_tasks
    from t0x.tasks.references import with_all_answers
    from t0x.tasks.splits import open_source, require_tasks

    settings, names = EvalSettings.checked({"model": "", **given_settings(flags)}), [flags.tasks] * bool(flags.tasks)
    source, with_target = open_source(settings, names, flags.split), not settings.unlabelled
    tasks = find_tasks(flags.tasks or list(source.own), own=source.own)
    for part in require_tasks(tasks, flags.split, source, with_target=with_target).found:
        # P3's templates are shown as promptsource renders them, and a user's as they would be scored.
        render = part.task.render if part.task.is_strict or part.task.read_rendered else part.task.template.render
        for index in range(part.rows.count)[: flags.limit]:
            prompt = None
            for has_target in dict.fromkeys([with_target, False]):  # A row with a bad label still shows its input.
                try:
                    prompt = render(part.rows.read(index), index, seed=flags.seed, with_target=has_target)
                    break
                except RenderError as error:
                    if has_target == with_target:
                        print(part.fault(index, error), file=sys.stderr)
            if prompt:
                where = {"split": part.split, "template": part.task.template.name, "row": index}
                if has_target and not part.task.read_rendered:
                    again = functools.partial(render, index=index, seed=flags.seed)
                    prompt = with_all_answers(prompt, part.task, part.rows, index, again)
                shown = {"input": prompt.input, "target": prompt.target, "choices": prompt.choices}
                print(json.dumps(where | shown | ({"references": prompt.references} if prompt.references else {})))


def _check(flags: argparse.Namespace) -> None:
    checks = t0x.check_prompts(**given_settings(flags))
    print(checks)
    if checks.faults:
        raise T0xError("\n  ".join(["Some rows cannot be scored. The first few of each template:", *checks.faults]))


def _edit(flags: argparse.Namespace) -> None:
    if importlib.util.find_spec("flask") is None:
        raise T0xError("The editor needs Flask, which comes with the extra `edit`. Or: pip install flask")
    from t0x.editor.model import DEFAULT_MODEL
    from t0x.editor.server import listen
    from t0x.editor.workspace import Workspace
    from t0x.evaluation.settings import EvalSettings

    settings = EvalSettings.checked({"model": DEFAULT_MODEL, **given_settings(flags)})
    server, address = listen(Workspace(settings, flags.templates_dir), flags.port)
    print(f"The editor is at {address}\nCtrl-C stops it.", flush=True)
    server.serve_forever()
