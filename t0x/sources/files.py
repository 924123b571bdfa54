"""Rows from a file of JSON Lines, JSON, CSV, TSV, Parquet or Arrow, which is read once and never held in memory."""

import contextlib
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet
from etils import epath

from t0x.errors import T0xError, first_line
from t0x.prompts.template import Row
from t0x.sources.rows import Rows, Spool, plain, text_checksum
from t0x.sources.tables import read_table

MAX_LINE_CHARACTERS = 16 << 20
MAX_NESTING = 100

FORMATS = {
    **dict.fromkeys((".jsonl", ".json", ".ndjson"), "json"),
    **dict.fromkeys((".csv", ".tsv", ".tab"), "table"),
    ".txt": "text",
    ".parquet": "parquet",
    ".arrow": "arrow",
}

_BATCH_ROWS = 1024
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_HALF_CHARACTER = re.compile(r"\\ud(?:[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f])", re.IGNORECASE)


def format_of(path: epath.Path) -> str | None:
    return FORMATS.get(_suffix(path))


def _suffix(path: epath.Path) -> str:
    return epath.Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: epath.Path, fields: Collection[str] = (), lines_as: str | None = None) -> Rows:
    """`fields` show which line of a table is its header. With `lines_as`, each line of a .txt file is that field."""
    kind = format_of(path)
    try:
        if kind in ("parquet", "arrow"):
            return _read_columns(path, _parquet_batches if kind == "parquet" else _arrow_batches)
        if kind == "text" and lines_as:
            lines = enumerate(lines_of(path), 1)
            return _json_rows(((n, json.dumps({lines_as: line})) for n, line in lines if line.strip()), str(path))
        if kind in ("table", "text"):
            return read_table(lambda: lines_of(path), str(path), _suffix(path), fields)
        if kind is None:
            raise T0xError(f"t0x cannot tell the format of {path}. It reads {', '.join(FORMATS)}.")
        return _json_rows(_json_texts(path, fields), str(path))
    except UnicodeDecodeError as error:
        raise T0xError(f"{path} is not UTF-8 text. Save it as UTF-8; in Excel, that is 'CSV UTF-8'.") from error
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise T0xError(f"Cannot read {path}: {first_line(error)}") from error


@contextlib.contextmanager
def open_text(path: epath.Path) -> Iterator[IO[str]]:
    with path.open("rb") as file:
        yield io.TextIOWrapper(gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file, "utf-8-sig")


def lines_of(path: epath.Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise T0xError(f"Line {number} of {path} is longer than {MAX_LINE_CHARACTERS:,} characters.")
            yield line


def _read_columns(path: epath.Path, batches: Callable[[Any], Iterable[pa.RecordBatch]]) -> Rows:
    checksum = 0
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            checksum = zlib.crc32(block, checksum)
        file.seek(0)
        spool = Spool(map(without_dictionaries, batches(file)))
    return Rows(spool.count, spool.read, checksum, lambda index: f"row {index} of {path}")


def _parquet_batches(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    yield from pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False).iter_batches(_BATCH_ROWS)


def _arrow_batches(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    """`datasets` writes Arrow's stream format, and pandas its file format."""
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    reader = pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)
    yield from reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))


def without_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Categorical columns as their values."""
    columns = [x.dictionary_decode() if pa.types.is_dictionary(x.type) else x for x in batch.columns]
    return pa.record_batch(columns, batch.schema.names)


def _json_texts(path: epath.Path, fields: Collection[str]) -> Iterator[tuple[int | None, str]]:
    """Each row's JSON, with its line where it has one to itself. Either kind of file is found under either suffix."""
    with open_text(path) as file:
        start = file.read(1 << 16).lstrip()
    first = start.partition("\n")[0].rstrip()
    is_one_document = (
        start.startswith("[") or first.endswith(("{", "[")) or (first == start.rstrip() and ".json" in path.suffixes)
    )
    if not is_one_document:
        yield from ((number, line.removesuffix("\n")) for number, line in enumerate(lines_of(path), 1) if line.strip())
        return
    import ijson

    backend = ijson.get_backend("python") if _has_half_character(path) else ijson  # The fast one would garble it.
    with open_text(path) as file:
        file.buffer.read(3 * file.buffer.peek(3).startswith(b"\xef\xbb\xbf"))  # type: ignore[attr-defined]
        try:
            # A small buffer, because all of it is parsed before any nesting shows, at a cost that is quadratic in that.
            parsed = backend.parse(file.buffer, buf_size=2048, use_float=True, multiple_values=True)  # type: ignore[attr-defined]
            events = _shallow(parsed, path)
            for item in ijson.items(events, "item" if start.startswith("[") else ""):
                rows = [item] if start.startswith("[") else _unwrapped(item, fields)
                yield from ((None, json.dumps(row)) for row in rows)
        except ijson.JSONError as error:
            raise T0xError(f"{path} is not valid JSON: {first_line(error)}") from error


def _has_half_character(path: epath.Path) -> bool:
    with open_text(path) as file:
        text = ""
        while block := file.read(1 << 20):
            if _HALF_CHARACTER.search(text := text[-24:] + block):
                return True
    return False


def _shallow(events: Iterable[tuple[str, str, Any]], path: epath.Path) -> Iterator[tuple[str, str, Any]]:
    for event in events:
        if len(event[0]) > MAX_NESTING and event[0].count(".") > MAX_NESTING:
            raise T0xError(f"{path} is nested more than {MAX_NESTING} levels deep.")
        yield event


def _unwrapped(document: Any, fields: Collection[str]) -> list[Any]:
    """The rows in a document such as {"data": [...]}, or else the document as one row, as {"messages": [...]} is."""
    values = list(document.values()) if isinstance(document, dict) else []
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if not len(lists) == len(values) == 1:
        return [document]
    return [document] if document.keys() & fields and not lists[0][0].keys() & fields else lists[0]


def _json_rows(texts: Iterator[tuple[int | None, str]], origin: str) -> Rows:
    # The spool holds the text, not its values: Arrow's JSON reader would retype text that looks like a date.
    checksum = 0

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal checksum
        while own := list(itertools.islice(texts, _BATCH_ROWS)):
            lines, rows = zip(*own, strict=True)
            batch = pa.record_batch([pa.array(lines, pa.int64()), pa.array(rows, pa.large_string())], ["line", "json"])
            checksum = text_checksum(batch["json"], checksum)
            yield batch

    spool = Spool(batches())

    def where(index: int) -> str:
        line = spool.read(index)["line"]
        return f"row {index}{f' (line {line})' * bool(line)} of {origin}"

    return Rows(spool.count, _parsing(lambda index: str(spool.read(index)["json"]), where), checksum, where)


def _parsing(text: Callable[[int], str], where: Callable[[int], str]) -> Callable[[int], Row]:
    def read(index: int) -> Row:
        try:
            row = json.loads(written := text(index))
        except (ValueError, RecursionError) as error:
            raise T0xError(f"Cannot read {where(index)}: it is not JSON: {error}") from error
        if not isinstance(row, dict):
            raise T0xError(f"Cannot read {where(index)}: it is not a JSON object.")
        return dict(plain(row)) if _SURROGATE.search(written) else row

    return read
