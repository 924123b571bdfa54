"""Finding a split in a repository of the Hugging Face Hub, and downloading it."""

import fnmatch
import functools
import logging
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import huggingface_hub
import pyarrow as pa
import pyarrow.parquet
from huggingface_hub import errors

from t0x.errors import first_line
from t0x.sources.files import without_dictionaries
from t0x.sources.hub import P3
from t0x.sources.rows import DownloadError, MissingDataError
from t0x.sources.script_datasets import ORIGINS
from t0x.sources.stored import store

log = logging.getLogger(__name__)

_P3_FIELDS = ("inputs_pretokenized", "targets_pretokenized", "answer_choices")  # The rest are T5's token ids.
_PARQUET_COPY = "refs/convert/parquet"
_BATCH_ROWS = 1024
_TIMEOUT_SECONDS = 20
_WAITS = (2, 10, 60, 240)  # Seconds before each new try. The Hub counts requests over five minutes.
_ABSENT = (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, datasets.exceptions.FileNotFoundDatasetsError)
_NOT_IN_DATASET = re.compile(r"Unknown split|BuilderConfig .* not found|Config name is missing|Split name should")

_silent_until = 0.0


class _Revision(NamedTuple):
    repository: str
    commit: str
    files: Sequence[str]

    def download(self, file: str) -> str:
        return huggingface_hub.hf_hub_download(self.repository, file, repo_type="dataset", revision=self.commit)

    def download_match(self, pattern: str) -> str:
        if len(matches := fnmatch.filter(self.files, pattern)) != 1:
            raise MissingDataError(f"it has {len(matches)} files named {pattern}, and should have one")
        return self.download(matches[0])


def download(path: Path, hub_id: str, config: str | None, split: str, stored_version: str | None) -> None:
    """Stores the split at `path`, unless `stored_version` is still the Hub's."""
    for wait in (*_WAITS, None):
        try:
            version, batches = _find(path.parent, hub_id, config, split, stored_version)
            if version != stored_version:
                log.info("Downloading %s.", " ".join(filter(None, [hub_id, config, split])))
                store(path, batches(), version)
            return
        except Exception as error:  # A broken transfer raises whatever the Hub's HTTP library of the day does.
            asked = _wait_asked(error)
            if asked is None or wait is None:
                is_absent = isinstance(error, (MissingDataError, *_ABSENT)) or _NOT_IN_DATASET.match(str(error))
                kind = MissingDataError if is_absent else DownloadError
                raise kind(f"{hub_id} did not load from the Hub: {first_line(error)}") from error
            log.warning("The Hub is limiting requests or is busy. Asking for %s again in %d s.", hub_id, asked or wait)
            time.sleep(asked or wait)


def _wait_asked(error: BaseException | None) -> int | None:
    """Seconds, or 0 if the Hub does not say how many. None if waiting will not help."""
    while error is not None:
        response: Any = getattr(error, "response", None)
        if getattr(response, "status_code", None) in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
            headers = f"t={response.headers.get('Retry-After')} {response.headers.get('RateLimit')}"
            return min(int(found[1]), sum(_WAITS)) if (found := re.search(r"\bt=(\d+)", headers)) else 0
        error = error.__cause__ or error.__context__
    return None


def _find(
    scratch: Path, hub_id: str, config: str | None, split: str, stored_version: str | None
) -> tuple[str, Callable[[], Iterator[pa.RecordBatch]]]:
    """The rows' version, and how to get them."""
    if datasets.config.HF_HUB_OFFLINE:  # Another program may have left them in the cache of `datasets`.
        return stored_version or "offline", lambda: _loaded(hub_id, config, split)
    origin = ORIGINS.get(hub_id)
    try:
        revision = _revision(hub_id, origin.commit if origin else None)
    except errors.RevisionNotFoundError:
        log.warning("The Hub no longer has the revision of %s that t0x names. Taking its latest.", hub_id)
        revision = _revision(hub_id, None)
    is_script = f"{hub_id.rpartition('/')[2]}.py" in revision.files
    if hub_id == P3 and config and not config.endswith("_score_eval"):
        if not (files := fnmatch.filter(revision.files, f"{config}/{split}-*.parquet")):
            raise MissingDataError(f"it has no split {split!r} of {config}")
        return revision.commit, lambda: _parquet(revision, files, _P3_FIELDS)
    if origin and (read := origin.read) and is_script:
        return revision.commit, lambda: read(revision.download_match, split)
    if is_script:
        try:
            revision = _revision(hub_id, _PARQUET_COPY)
        except errors.RevisionNotFoundError as error:
            raise MissingDataError("it is a loading script, and the Hub has no Parquet copy of its rows") from error
    if is_script or (origin and not origin.read and revision.commit == origin.commit):
        return revision.commit, lambda: _parquet(revision, _in_parquet_copy(revision.files, config, split))
    return revision.commit, lambda: _prepared(scratch, revision, config, split)


def _revision(hub_id: str, name: str | None) -> _Revision:
    global _silent_until
    if (asked := time.monotonic()) < _silent_until:  # Or each of a mixture's splits would wait as long.
        raise TimeoutError(f"no answer within {_TIMEOUT_SECONDS} s")
    try:
        # A mixture asks for P3's listing hundreds of times. Any other may have changed since the last call.
        return (_p3_listing if hub_id == P3 else _listing)(hub_id, name)
    except Exception:
        if time.monotonic() - asked >= _TIMEOUT_SECONDS:
            _silent_until = time.monotonic() + _TIMEOUT_SECONDS / 4
        raise


def _listing(hub_id: str, name: str | None) -> _Revision:
    about = huggingface_hub.HfApi().dataset_info(hub_id, revision=name, timeout=_TIMEOUT_SECONDS)
    return _Revision(hub_id, str(about.sha), sorted(file.rfilename for file in about.siblings or ()))


_p3_listing = functools.cache(_listing)


def _in_parquet_copy(files: Sequence[str], config: str | None, split: str) -> list[str]:
    """Its files are `<config>/<split>/0000.parquet`. A split that the Hub cut short is named `partial-<split>`."""
    configs = sorted({file.partition("/")[0] for file in fnmatch.filter(files, "*/*.parquet")})
    config = config or (configs[0] if len(configs) == 1 else "default")
    if config not in configs:
        raise MissingDataError(f"its Parquet copy has the subsets {', '.join(configs)}, and not {config}")
    if not (own := fnmatch.filter(files, f"{config}/{split}/*.parquet")):
        raise MissingDataError(f"its Parquet copy has no whole split {split!r}")
    return own


def _parquet(revision: _Revision, files: Sequence[str], fields: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
    for file in files:
        with pyarrow.parquet.ParquetFile(revision.download(file)) as table:
            columns = [name for name in table.schema_arrow.names if name in fields] or None
            yield from map(without_dictionaries, table.iter_batches(_BATCH_ROWS, columns=columns))


def _prepared(scratch: Path, revision: _Revision, config: str | None, split: str) -> Iterator[pa.RecordBatch]:
    """In an empty cache, since `datasets` hides any failure behind whatever rows it has cached."""
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".", ignore_cleanup_errors=True) as folder:
        yield from _loaded(revision.repository, config, split, revision=revision.commit, cache_dir=folder)


def _loaded(hub_id: str, config: str | None, split: str, **options: Any) -> Iterator[pa.RecordBatch]:
    loaded = datasets.load_dataset(hub_id, config, split=split, **options)
    for table in loaded.with_format("arrow").iter(_BATCH_ROWS):
        yield from table.combine_chunks().to_batches()
