"""Rows with random access, each turned into Python values only when asked for."""

import bisect
import dataclasses
import itertools
import math
import tempfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from t0x.errors import T0xError
from t0x.prompts.template import Row


class MissingDataError(T0xError):
    """A split that the source does not have."""


class DownloadError(MissingDataError):
    """A split that the source may well have, but that did not arrive. Another try may bring it."""


@dataclass(frozen=True)
class Rows:
    count: int
    read: Callable[[int], Row]
    checksum: int = 0  # Of the content, where its owner could edit it.
    where: Callable[[int], str] = "row {}".format  # How a message names a row.
    is_table: bool = False  # Whether every cell is text, as in a CSV file.
    whole_checksum: int = 0  # Of every row, where `checksum` is of a sample or is absent.

    @property
    def content(self) -> int:
        return self.whole_checksum or self.checksum

    def map(self, convert: Callable[[Row], Row]) -> "Rows":
        return dataclasses.replace(self, read=lambda index: convert(self.read(index)))

    def select(self, indices: Sequence[int]) -> "Rows":
        """These rows alone, which messages still name by their first numbers."""
        return dataclasses.replace(
            self,
            count=len(indices),
            read=lambda index: self.read(indices[index]),
            where=lambda index: self.where(indices[index]),
        )

    def spread(self, most: int) -> Sequence[int]:
        """Row numbers from all over the split, which may be sorted."""
        return range(0, self.count, max(1, -(-self.count // most)))


def concatenated(shards: Sequence[Rows]) -> Rows:
    if len(shards) == 1:
        return shards[0]
    starts = list(itertools.accumulate((shard.count for shard in shards), initial=0))

    def find(index: int) -> tuple[Rows, int]:
        number = bisect.bisect_right(starts, index) - 1
        return shards[number], index - starts[number]

    def read(index: int) -> Row:
        shard, own = find(index)
        return shard.read(own)

    def where(index: int) -> str:
        shard, own = find(index)
        return shard.where(own)

    checksum = zlib.crc32(repr([(shard.count, shard.checksum) for shard in shards]).encode())
    return Rows(starts[-1], read, checksum, where, all(shard.is_table for shard in shards))


def plain(value: Any) -> Any:
    """With lists for arrays and tuples, None for NaN, and U+FFFD for half a character, which nothing can encode."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {plain(key) if isinstance(key, str) else key: plain(item) for key, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value


class Spool:
    """Record batches, copied to a nameless temporary file and mapped from there, so that they take no memory."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        sizes, self._bounds = [], [0]
        with tempfile.TemporaryFile() as file:
            for batch in filter(len, batches):
                self._schema = batch.schema
                file.write(batch.serialize())
                sizes.append(len(batch))
                self._bounds.append(file.tell())
            file.flush()
            # Python's own mmap keeps the file open, and a folder may have more shards than a process may open.
            with pa.memory_map(f"/dev/fd/{file.fileno()}") as mapped:
                self._content = mapped.read_buffer()
        self._starts = np.cumsum([0, *sizes])
        self._batches: dict[int, pa.RecordBatch] = {}
        self.count = int(self._starts[-1])

    def read(self, index: int) -> dict[str, object]:
        number = int(self._starts.searchsorted(index, "right")) - 1
        if number not in self._batches:
            own = self._content[self._bounds[number] : self._bounds[number + 1]]
            self._batches[number] = pa.ipc.read_record_batch(own, self._schema)
        return dict(self._batches[number].slice(index - self._starts[number], 1).to_pylist()[0])


def text_checksum(texts: pa.Array, previous: int) -> int:
    return zlib.crc32(texts.buffers()[-1] or b"", previous)
