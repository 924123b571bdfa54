"""Scans a corpus shard by shard, and keeps each shard's result, so that a scan can be resumed.

A result lies in `<search>/<file>/`. The first name is a digest of the texts and the settings, and the second of the
file's path and version, so no result is found again after any of them changes.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from etils import epath

import t0x
from t0x.contamination.corpus import NAME_FIELDS, CorpusFile, Document, Reader
from t0x.contamination.index import Index
from t0x.contamination.lines import LineReader
from t0x.contamination.tokens import TOKEN
from t0x.errors import T0xError
from t0x.runtime.files import read_json_lines, whole_or_nothing, write_whole
from t0x.runtime.quiet import start_tensorflow

SHARD_BYTES = 32 << 20
_FORMAT = 1
_GZIP_RATIO = 3
_MOST_READERS_OF_A_STREAM = 8  # Each decompresses all of it, so more add work and save little time.


class Job(NamedTuple):
    """Every `step`th shard of a file. Taking turns needs no table of offsets, which gzip cannot give."""

    file: CorpusFile
    first: int
    step: int


@dataclass(frozen=True)
class Search:
    """All that a worker is sent. It reads the evaluation texts from `folder`."""

    folder: str
    text_field: str
    min_tokens: int
    shard_bytes: int

    @classmethod
    def prepare(cls, root: epath.Path, examples: list[list[str]], text_field: str, min_tokens: int) -> "Search":
        settings = text_field, min_tokens, SHARD_BYTES
        folder = root / _digest([_FORMAT, t0x.__version__, settings, examples])
        write_whole(folder / "texts", json.dumps(examples))
        return cls(str(folder), *settings)

    def jobs(self, files: Sequence[CorpusFile], workers: int) -> list[Job]:
        """What is left to do, largest first. A file gets workers in proportion to its size."""
        for file in files:
            if not file.version:  # Nothing would show that it has changed.
                self._folder(file).rmtree(missing_ok=True)
        left = sorted((file for file in files if not self._is_scanned(file)), key=lambda file: -file.size)
        total = sum(file.size for file in left) or 1
        jobs = []
        for file in left:
            is_gzip = file.path.endswith(".gz")
            shards = file.size * (_GZIP_RATIO if is_gzip else 1) / self.shard_bytes
            most = _MOST_READERS_OF_A_STREAM if is_gzip or file.tfds_format else workers
            step = math.ceil(min(workers * file.size / total, shards, most)) or 1
            jobs += [Job(file, first, step) for first in range(step)]
        return jobs

    def run(self, job: Job) -> None:
        done, count = self._progress(job.file)
        folder = self._folder(job.file)
        with contextlib.closing(self._reader(job.file)) as reader:
            for shard in itertools.count(job.first, job.step):
                if count is not None and shard >= count:
                    return
                if shard in done:
                    continue
                with whole_or_nothing(folder / f"{shard}.done") as partial, partial.open("w") as result:
                    result.writelines(json.dumps(line) + "\n" for line in self._scan(reader.batches(shard)))
                    if CorpusFile.at(job.file.path, job.file.tfds_format) != job.file:
                        raise T0xError(f"{job.file.path} changed during the scan. Run the command again.")
                if reader.ended:
                    (folder / f"{shard + 1}.end").write_text("")
                    return

    def results(self, file: CorpusFile) -> Iterator[dict[str, Any]]:
        """The lines of each shard in turn: its passages, and then its totals."""
        if not self._is_scanned(file):
            raise T0xError(f"Results for {file.path} are missing from {self.folder}, which every worker must reach.")
        for shard in range(self._progress(file)[1] or 0):
            yield from read_json_lines(self._folder(file) / f"{shard}.done")

    def _scan(self, batches: Iterable[list[Document]]) -> Iterator[dict[str, Any]]:
        index = _load_index(self.folder, self.min_tokens)
        documents = 0
        for batch in batches:
            texts = [document.text for document in batch]
            for found in index.search(texts):
                text, record = batch[found.document]
                passage = text[found.start : found.end]
                yield found._asdict() | {
                    "document": documents + found.document,
                    **{name: record[name] for name in NAME_FIELDS if name in record},
                    "tokens": len(TOKEN.findall(passage)),
                    "passage": passage,
                }
            documents += len(batch)
        yield {"documents": documents}

    def _reader(self, file: CorpusFile) -> Reader:
        if file.tfds_format:
            start_tensorflow()
            from t0x.contamination.tfds import RecordReader

            return RecordReader(file, self.text_field, self.shard_bytes)
        return LineReader(file.path, self.text_field, self.shard_bytes)

    def _folder(self, file: CorpusFile) -> epath.Path:
        return epath.Path(self.folder, _digest(file))

    def _progress(self, file: CorpusFile) -> tuple[set[int], int | None]:
        """The shards that are done, and how many there are, if a worker has seen the end."""
        folder = self._folder(file)
        paths = list(folder.iterdir()) if folder.exists() else []
        done, ends = ({int(path.stem) for path in paths if path.suffix == suffix} for suffix in (".done", ".end"))
        return done, min(ends, default=None)

    def _is_scanned(self, file: CorpusFile) -> bool:
        done, count = self._progress(file)
        return count is not None and done.issuperset(range(count))


@functools.lru_cache(maxsize=1)
def _load_index(folder: str, min_tokens: int) -> Index:
    return Index(json.loads(epath.Path(folder, "texts").read_text()), min_tokens)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
