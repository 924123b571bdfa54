"""Rows with random access, each turned into Python values only when asked for."""

import dataclasses
import mmap
import tempfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from t0x.errors import T0xError
from t0x.prompts.template import Row


class MissingDataError(T0xError):
    """A split that the source does not have."""


@dataclass(frozen=True)
class Rows:
    count: int
    read: Callable[[int], Row]
    checksum: int = 0  # Of the content, where its owner could edit it.
    where: Callable[[int], str] = "row {}".format  # How a message names a row.

    def map(self, convert: Callable[[Row], Row]) -> "Rows":
        return dataclasses.replace(self, read=lambda index: convert(self.read(index)))

    def spread(self, most: int) -> Sequence[int]:
        """Row numbers from all over the split, which may be sorted."""
        return range(0, self.count, max(1, -(-self.count // most)))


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
            self._content = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if sizes else b"")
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
