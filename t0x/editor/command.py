"""The `t0x eval` command that gives the result of a try."""

import contextlib
import hashlib
import json
import re
import shlex
from typing import Any, NamedTuple

from t0x.editor.workspace import Workspace
from t0x.errors import T0xError
from t0x.evaluation.suite import Suite
from t0x.prompts.template import Template
from t0x.prompts.yaml_file import templates_from
from t0x.tasks.labels import own_labels_of

_SWITCHES = ("unlabelled", "input_eos", "chat_template", "control_tokens")
_OPTIONAL_KEYS = ("answer_choices", "original_task", "choices_in_prompt", "metrics")


class Command(NamedTuple):
    text: str
    reads_file: bool  # If not, the command holds the template itself.
    size_flag: str | None  # The one without which it would score the whole split.


def eval_command(workspace: Workspace, suite: Suite) -> Command:
    settings, [task] = suite.settings, suite.tasks
    name, template = task.task.dataset.name, task.task.template
    flags: dict[str, Any] = {key: getattr(settings, key) for key in ("model", "vocabulary", "base_model")}
    switches = settings.given(_SWITCHES)
    if workspace.is_own(name):
        flags |= {"data": settings.data}
    else:
        flags |= {"tasks": name, "data_dir": settings.data_dir}
        flags |= {key: getattr(settings, key) for key in settings.given(["data_source"])}
        switches += settings.given(["download_missing"])
    size_flag = ("limit" if settings.limit else "sample") if len(task.row_numbers) < task.split.rows.count else None
    flags |= {"split": task.split.split, "method": settings.method.name}
    flags |= {size_flag: getattr(settings, size_flag)} if size_flag else {}
    if any(label.is_index for label in own_labels_of(template)):  # Otherwise the flag is refused.
        flags |= {"labels": settings.labels}

    words = ["t0x", "eval"]
    for flag, value in flags.items():
        words += [f"--{flag}", *map(str, value if isinstance(value, list) else [value])] if value else []
    words += [f"--{'' if getattr(settings, switch) else 'no-'}{switch}" for switch in switches]
    if reads_file := _is_saved(workspace, template):
        words += ["--templates", f"{workspace.file(name).path}:{template.name}"]
    else:
        words += ["--gin.TEMPLATES=" + _as_gin(template)]
    # A folder of its own, since `t0x eval` does not write over the results of another wording.
    digest = hashlib.sha256(ascii([words, suite.fingerprint]).encode()).hexdigest()[:6]
    folder = re.sub(r"\W+", "_", f"{template.name[:40]} {settings.method.name} {digest}").strip("_")
    return Command(shlex.join([*words, "--output_dir", f"results/{folder}"]), reads_file, size_flag)


def _is_saved(workspace: Workspace, template: Template) -> bool:
    with contextlib.suppress(T0xError, OSError):  # The file may be half edited by hand.
        return any(entry.template == template for entry in workspace.file(template.dataset).entries())
    return False


def _as_gin(template: Template) -> str:
    """A dict, with only the keys that say something."""
    entry = {key: getattr(template, key) for key in ("name", "jinja", *_OPTIONAL_KEYS)}
    for key in _OPTIONAL_KEYS:
        shorter = {other: value for other, value in entry.items() if other != key}
        entry = shorter if templates_from([shorter], template.dataset, "the editor") == [template] else entry
    # JSON's double quotes need no escaping inside the shell's single ones. Only its truth values are not gin's.
    texts = {key: str(x) if isinstance(x, bool) else json.dumps(x, ensure_ascii=False) for key, x in entry.items()}
    return "{" + ", ".join(f'"{key}": {text}' for key, text in texts.items()) + "}"
