"""Inference as a job. It opens, checks, resumes and guards its folder as an evaluation does."""

import json
import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from etils import epath

from t0x.errors import T0xError
from t0x.evaluation.cache import OutputCache
from t0x.evaluation.evaluate import opened_job, require_own_folder, resumed
from t0x.evaluation.evaluation import OpenedTasks, names_seqio_tasks
from t0x.evaluation.results_dir import PREDICTIONS, write_files
from t0x.evaluation.suite import open_suite
from t0x.inference.rows import Line, RowInference
from t0x.inference.settings import InferSettings
from t0x.models.model import Model
from t0x.runtime import hosts
from t0x.runtime.quiet import quietly
from t0x.scoring.scorer import Scorer
from t0x.tasks.mixtures import split_names

log = logging.getLogger(__name__)

# By the key that marks a line.
_WARNINGS = {
    "unfinished": "{:,} texts reached their limit, which --max_tokens sets, before they ended.",
    "truncated": "{:,} rows were cut to fit TASK_FEATURE_LENGTHS or the model's positions.",
    "lost_characters": "{:,} rows have characters that the model's vocabulary lacks, and that were lost.",
}


class _Tasks(OpenedTasks, Protocol):
    def lines(self, scorer: Scorer, cache: OutputCache) -> Iterator[Line]:
        """One for each row of this shard, in order. A value of None is left out."""

    def notes(self) -> Iterator[str]:
        """On the rows that have no line, once the others are done."""


class _Spooled(NamedTuple):
    text: str

    def as_json(self) -> str:
        return self.text.rstrip()


@quietly()
def run_inference(
    settings: InferSettings, loaded: Model | Scorer | None = None, on_line: Callable[[Line], Any] = lambda _: None
) -> str | None:
    """Every host's `on_line` gets each row's line as it comes. Returns a sentence on what was saved, if anything."""
    if settings.output_dir and settings.num_shards > 1:
        folder = epath.Path(settings.output_dir, f"shard-{settings.shard_id:05}-of-{settings.num_shards:05}")
        settings = settings.model_copy(update={"output_dir": str(folder)})
    # The lines wait in a nameless file, so that a killed job leaves nothing but the cache from which it continues.
    with opened_job(settings, loaded, _open) as (directory, tasks, scorer), tempfile.TemporaryFile("w+") as spool:
        cache, fingerprints = resumed(directory, tasks, scorer) if directory else (OutputCache(), {})
        counts: Counter[str] = Counter()
        for line in _without_nones(tasks.lines(scorer, cache)):
            counts.update(line.keys())
            on_line(line)
            if directory and hosts.is_leader():
                print(json.dumps(line), file=spool)
        warnings = [*tasks.notes(), *(text.format(counts[key]) for key, text in _WARNINGS.items() if counts[key])]
        for warning in warnings * hosts.is_leader():
            log.warning("%s", warning)
        if not directory:
            return None
        recorded = tasks.recorded(scorer.model, scorer.dtype)
        require_own_folder(directory, settings, recorded, fingerprints)
        summary = {"kind": settings.command, "settings": recorded, "fingerprints": fingerprints, "rows": counts["row"]}
        summary |= {"tasks": [], "datasets": [], "warnings": warnings}
        spool.seek(0)
        with hosts.failing_together():
            if hosts.is_leader():
                write_files(directory, summary, map(_Spooled, spool))
        cache.discard()
        return f"Wrote {counts['row']:,} predictions to {directory / PREDICTIONS}."


def _open(settings: Any, direction: str) -> _Tasks:
    if not (settings.tasks or settings.own_datasets) and settings.data is None:
        raise T0xError("Name what to ask the model: --data FILE, or --tasks (MIXTURE_OR_TASK_NAME in gin).")
    if not names_seqio_tasks(settings):
        return RowInference(open_suite(settings))
    from t0x.inference.seqio_examples import SeqioInference

    return SeqioInference(settings, split_names(settings.tasks))


def _without_nones(lines: Iterable[Line]) -> Iterator[Line]:
    return ({key: value for key, value in line.items() if value is not None} for line in lines)
