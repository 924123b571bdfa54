"""t0x's own copy of downloaded rows: one Arrow file for a split, which opens at once and with no network."""

import functools
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from t0x.prompts.template import Row
from t0x.runtime.files import whole_or_nothing

_NOTE = b"t0x"
_FORMAT = 1


def store(path: Path, batches: Iterable[pa.RecordBatch], version: str) -> None:
    """`version` is the publisher's name for these rows. It and the checksum are notes on a last, empty batch."""
    remaining = iter(batches)
    batch = next(remaining, None)
    empty = pa.record_batch({}) if batch is None else batch.slice(0, 0)
    sizes, checksums = [], defaultdict[str, int](int)
    with whole_or_nothing(path) as partial, pa.ipc.new_file(str(partial), empty.schema) as writer:
        while batch is not None:
            writer.write_batch(batch)
            sizes.append(len(batch))
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                for part, content in _contents(name, column):
                    checksums[part] = zlib.crc32(content, checksums[part])
            batch = next(remaining, None)
        checksum = zlib.crc32(json.dumps(checksums, sort_keys=True).encode())
        note = {"format": _FORMAT, "version": version, "checksum": checksum, "sizes": sizes}
        writer.write_batch(empty, custom_metadata={_NOTE: json.dumps(note)})


def _contents(name: str, array: pa.Array) -> Iterator[tuple[str, bytes]]:
    """The values as named streams of bytes, which do not depend on how Arrow lays them out or cuts them in batches."""
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        yield from _contents(name, array.storage)
        return
    yield f"{name} nulls", np.asarray(array.is_null()).tobytes()
    array = array.drop_null() if array.null_count else array
    if pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from _contents(f"{name}.{field.name}", child)
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        yield f"{name} lengths", np.asarray(array.value_lengths(), np.int64).tobytes()
        yield from _contents(f"{name}[]", array.flatten())
    elif kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        array = array.cast(pa.large_binary())
        _, bounds, text = array.buffers()
        ends = np.frombuffer(bounds, np.int64)[array.offset :][: len(array) + 1] if len(array) else np.zeros(1, int)
        yield f"{name} lengths", np.diff(ends).tobytes()
        yield name, text[ends[0] : ends[-1]] if text else b""
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        yield name, np.asarray(array).tobytes()
    else:
        yield name, "".join(map(repr, array.to_pylist())).encode()


class Stored:
    """The file is mapped, so its rows take no memory."""

    def __init__(self, path: Path) -> None:
        with pa.memory_map(str(path)) as mapped:
            self._file = pa.ipc.open_file(mapped.read_buffer())
        _, notes = self._file.get_batch_with_custom_metadata(self._file.num_record_batches - 1)
        note = json.loads(notes[_NOTE])
        if note["format"] != _FORMAT:
            raise ValueError(f"{path} has the format {note['format']}.")
        self.version: str = note["version"]
        self.checksum: int = note["checksum"]
        self._starts = np.cumsum([0, *note["sizes"]])
        self.count = int(self._starts[-1])
        self._batch = functools.cache(self._file.get_batch)
        self._features = None
        if b'"_type": "Json"' in (self._file.schema.metadata or {}).get(b"huggingface", b""):
            import datasets  # It keeps a field whose type varies as JSON text.

            self._features = datasets.Features.from_arrow_schema(self._file.schema)

    @classmethod
    def at(cls, path: Path) -> "Stored | None":
        """None if there is no such file, or it is damaged, so that the rows are downloaded again."""
        try:
            return cls(path)
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def read(self, index: int) -> Row:
        number = int(self._starts.searchsorted(index, "right")) - 1
        [row] = self._batch(number).slice(index - self._starts[number], 1).to_pylist()
        return dict(self._features.decode_example(row) if self._features else row)
