"""A task's prompts as the T0 authors rendered them, from bigscience/P3 on the Hub, under the task's name."""

import dataclasses
import functools

from t0x.errors import T0xError
from t0x.prompts.template import Prompt, Row
from t0x.sources.hub import P3, read_hub
from t0x.sources.rows import DownloadError, MissingDataError, Rows
from t0x.tasks.own import OwnDataset
from t0x.tasks.row_formats import RowFormat
from t0x.tasks.task import NO_LABEL, Task

_SPLIT_NAMES = {("wiki_bio", "validation"): "val"}


class MissingTemplateError(MissingDataError):
    """Rows that one task lacks, though the others of its dataset may have theirs."""


def read_rendered(task: Task, split: str, with_target: bool) -> tuple[Task, Rows]:
    """The task, set to read these rows."""
    dataset = task.dataset
    if isinstance(dataset, OwnDataset) or not task.template.from_p3 or task.direction == "flipped":
        raise T0xError(
            f"P3 has only the finished prompts of its own templates, and {task.name} needs the fields of "
            f"{dataset.name}. Use another data source."
        )
    if task.round:
        split = split.removesuffix(f"_{task.round}").replace("dev", "validation")
    elif split == "test" != dataset.default_split and with_target:
        # Where a label is withheld as -1, most templates have printed their last choice.
        raise MissingDataError("P3 gives targets even to test rows whose labels are withheld")
    subset = dataclasses.replace(task, variant=None).name
    try:
        rows = read_hub(P3, subset, _SPLIT_NAMES.get((dataset.name, split), split), may_change=False)
    except DownloadError:
        raise
    except MissingDataError as error:
        raise MissingTemplateError(str(error)) from error
    has_choices = bool(task.template.answer_choices and rows.count and "answer_choices" in rows.read(0))
    read = functools.partial(_prompt, RowFormat("inputs_pretokenized", has_choices))
    return dataclasses.replace(task, read_rendered=read), rows


def _prompt(row_format: RowFormat, row: Row, with_target: bool) -> Prompt:
    """Where P3 has its mark for an empty target, the target is empty, as when the template is applied here."""
    return row_format.read(row, with_target and row["targets_pretokenized"].strip() != NO_LABEL)
