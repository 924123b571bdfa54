"""The contamination check, from names to files."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any

import joblib
from etils import epath

import t0x
from t0x.contamination import report
from t0x.contamination.corpus import CorpusFile, absolute, find_files
from t0x.contamination.fields import examples_of
from t0x.contamination.runners import run_locally, run_on_beam
from t0x.contamination.shards import Search
from t0x.contamination.tokens import RULE
from t0x.errors import T0xError
from t0x.runtime.claims import claimed
from t0x.runtime.files import whole_or_nothing
from t0x.settings import Settings
from t0x.tasks.mixtures import find_tasks, split_names, unnamed
from t0x.tasks.splits import open_source, require_tasks

log = logging.getLogger(__name__)


def find_contamination(
    corpus: epath.PathLike | Iterable[epath.PathLike],
    tasks: str | Iterable[str] | None,
    output_dir: epath.PathLike,
    *,
    data: Any = None,
    templates: Any = None,
    data_dir: epath.PathLike | None = None,
    data_source: str = "hub",
    download_missing: bool = False,
    split: str | None = None,
    limit: int | None = None,
    skip_missing: bool = False,
    text_field: str = "text",
    min_tokens: int = 16,
    workers: int | None = None,
    beam: str | None = None,
    overwrite: bool = False,
) -> report.Contamination:
    """Finds the rows of `tasks` or `data` that share `min_tokens` consecutive tokens with a document of `corpus`.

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
    outputs = str(directory / report.RESULTS), str(directory / report.MATCHES)
    for name in (name for name in names if absolute(name) in outputs):
        raise T0xError(f"This check reads {name}, and would write over it. Use another --output_dir.")
    settings = {
        "corpus": names,
        "data_dir": data_dir and os.fspath(data_dir),
        "limit": limit,
        "text_field": text_field,
        "min_tokens": min_tokens,
        "token_rule": RULE,
        "t0x_version": t0x.__version__,
    }
    report.require_replaceable(directory, settings, None, overwrite)
    files = find_files(names, left_out=outputs)
    if data_source == "p3":
        raise T0xError("P3 has only finished prompts, and the search is for the rows' own fields. Use another source.")
    rows = {"data": data, "templates": templates, "data_dir": data_dir, "data_source": data_source}
    named = split_names(tasks) if tasks else []
    source = open_source(Settings.checked(rows | {"download_missing": download_missing}), named, split)
    if not (named := named + unnamed(source.own, named)):
        raise T0xError("Name the rows to look for: --tasks, or --data.")
    found = find_tasks(named, own=source.own)
    opened = require_tasks(found, split, source, skip_missing=skip_missing, with_target=False)
    examples = examples_of(opened.found, limit)
    texts = hashlib.sha256(json.dumps(examples).encode()).hexdigest()[:16]

    with claimed(directory):
        report.require_replaceable(directory, settings, texts, overwrite)
        search = Search.prepare(directory / report.SHARDS, [one.texts for one in examples], text_field, min_tokens)
        _scan(search, files, workers or joblib.cpu_count(), beam)
        with whole_or_nothing(directory / report.MATCHES) as matches:
            datasets, documents = report.write_matches(search, files, examples, matches)
            totals = {"files": len(files), "bytes": sum(file.size for file in files), "documents": documents}
            results = report.Contamination(settings, totals, datasets, list(opened.missing), texts)
            report.require_replaceable(directory, settings, texts, overwrite)  # A scan may have taken days.
            results.save(directory, matches)
    return results


def _scan(search: Search, files: Sequence[CorpusFile], workers: int, beam: str | None) -> None:
    jobs = search.jobs(files, workers)
    if reused := len(files) - len({job.file for job in jobs}):
        log.info("Reusing the results for %d of %d files.", reused, len(files))
    if jobs and beam is not None:
        run_on_beam(search, jobs, beam)
    elif jobs:
        run_locally(search, jobs, workers)


def _split_at_commas(names: epath.PathLike) -> list[str]:
    if not isinstance(names, str) or os.path.exists(names):
        return [os.fspath(names)]
    return [name.strip() for name in names.split(",") if name.strip()]
