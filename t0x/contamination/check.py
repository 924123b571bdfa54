"""The contamination check, from names to files."""

import logging
import os
from collections.abc import Iterable

import joblib
from etils import epath

import t0x
from t0x.contamination import report
from t0x.contamination.corpus import absolute, find_files
from t0x.contamination.fields import examples_of
from t0x.contamination.runners import run_locally, run_on_beam
from t0x.contamination.shards import Search
from t0x.contamination.tokens import RULE
from t0x.errors import T0xError
from t0x.tasks.mixtures import find_tasks
from t0x.tasks.splits import Source, require_tasks

log = logging.getLogger(__name__)


def find_contamination(
    corpus: epath.PathLike | Iterable[epath.PathLike],
    tasks: str | Iterable[str],
    output_dir: epath.PathLike,
    *,
    data_dir: epath.PathLike | None = None,
    data_source: str = "hub",
    split: str | None = None,
    limit: int | None = None,
    skip_missing: bool = False,
    text_field: str = "text",
    min_tokens: int = 16,
    workers: int | None = None,
    beam: str | None = None,
) -> report.Contamination:
    """Finds the rows of `tasks` that share `min_tokens` consecutive tokens with a document of `corpus`.

    Writes `results.json` and `matches.jsonl`, and continues any scan that `output_dir` holds. The arguments are the
    flags of `t0x contamination`, which docs/contamination.md describes.
    """
    for flag, value in {"limit": limit, "min_tokens": min_tokens, "workers": workers}.items():
        if value is not None and value < 1:
            raise T0xError(f"--{flag} must be at least 1, not {value}.")
    given = [corpus] if isinstance(corpus, str | os.PathLike) else corpus
    names = [name for one in given for name in _split_at_commas(one)]
    if not names:
        raise T0xError("No corpus was named. Give files, folders, globs or tfds:NAME.")
    directory = epath.Path(absolute(output_dir))
    report.require_own(directory)
    files = find_files(names, left_out=(str(directory / report.RESULTS), str(directory / report.MATCHES)))
    opened = require_tasks(find_tasks(tasks), split, Source(data_dir, data_source), skip_missing=skip_missing)
    examples = examples_of(opened.found, limit)

    search = Search.prepare(directory / report.SHARDS, [example.texts for example in examples], text_field, min_tokens)
    workers = workers or joblib.cpu_count()
    jobs = search.jobs(files, workers)
    if reused := len(files) - len({job.file for job in jobs}):
        log.info("Reusing the results for %d of %d files.", reused, len(files))
    if jobs and beam is not None:
        run_on_beam(search, jobs, beam)
    elif jobs:
        run_locally(search, jobs, workers)

    datasets, documents = report.write_matches(search, files, examples, directory)
    settings = {
        "corpus": names,
        "data_dir": data_dir and os.fspath(data_dir),
        "limit": limit,
        "text_field": text_field,
        "min_tokens": min_tokens,
        "token_rule": RULE,
        "t0x_version": t0x.__version__,
    }
    totals = {"files": len(files), "bytes": sum(file.size for file in files), "documents": documents}
    results = report.Contamination(settings, totals, datasets, list(opened.missing))
    results.save(directory)
    return results


def _split_at_commas(names: epath.PathLike) -> list[str]:
    if not isinstance(names, str) or os.path.exists(names):
        return [os.fspath(names)]
    return [name.strip() for name in names.split(",") if name.strip()]
