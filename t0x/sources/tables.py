"""CSV and TSV as people save them. Every cell stays text."""

import csv
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

import pyarrow as pa

from t0x.errors import T0xError
from t0x.prompts.names import plain_name
from t0x.sources.rows import Rows, Spool, text_checksum

_HEADER_LINES = 50  # Among which the header is looked for.
_BATCH_ROWS = 1024
_LINE = "\0line"

Lines = Callable[[], Iterator[str]]


def read_table(lines: Lines, origin: str, suffix: str, fields: Collection[str]) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), 16 << 20))
    skipped, delimiter = _find_header(list(itertools.islice(lines(), _HEADER_LINES)), suffix, fields)
    try:
        return _read(lines, origin, skipped, delimiter, csv.QUOTE_MINIMAL)
    except _QuotingError:
        if delimiter != "\t":
            raise
        return _read(lines, origin, skipped, delimiter, csv.QUOTE_NONE)  # As in GLUE's files, quotes are just text.


def _find_header(lines: Sequence[str], suffix: str, fields: Collection[str]) -> tuple[int, str]:
    """The first line and separator that name the most fields, or failing that give the most columns."""
    wanted = set(map(plain_name, fields))

    def merit(candidate: tuple[int, str]) -> tuple[int, int, int]:
        cells = next(csv.reader([lines[candidate[0]]], delimiter=candidate[1], skipinitialspace=True), [])
        names = set(map(plain_name, cells)) - {""}
        return len(names & wanted), -candidate[0] if names else -_HEADER_LINES, len(names)

    delimiters = ",;\t|" if suffix == ".csv" else "\t,;|"
    return max(itertools.product(range(len(lines)), delimiters), key=merit, default=(0, ","))


class _QuotingError(T0xError):
    pass


def _read(lines: Lines, origin: str, skipped: int, delimiter: str, quoting: int) -> Rows:
    own_lines = itertools.islice(lines(), skipped, None)
    reader = csv.reader(own_lines, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True)  # type: ignore[arg-type]
    line, checksum = skipped + 1, 0

    def records(width: int) -> Iterator[list[str]]:
        nonlocal line
        line = skipped + reader.line_num + 1
        for cells in reader:
            if "".join(cells).strip():
                if len(cells) < width or "".join(cells[width:]).strip():
                    raise T0xError(
                        f"Line {line} of {origin} has {len(cells)} cells, and its header on line {skipped + 1} has "
                        f"{width}. A cell that holds {delimiter!r} or a line break needs quotes."
                    )
                if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                    raise T0xError(
                        f"Line {line} of {origin} has a quote that closes on a later line, with tabs between. That may "
                        "be one cell or several rows; save the file as CSV."
                    )
                yield [*cells[:width], str(line)]
            line = skipped + reader.line_num + 1

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal checksum
        header = [name.strip() for name in next(reader, [])]
        while header and not header[-1]:
            header.pop()
        for name in {name for name in header if name and header.count(name) > 1}:
            raise T0xError(f"{origin} has two columns named {name!r}.")
        rows = records(len(header))
        while own := list(itertools.islice(rows, _BATCH_ROWS)):
            columns = [pa.array(column, pa.large_string()) for column in zip(*own, strict=True)]
            for column in columns[:-1]:
                checksum = text_checksum(column, checksum)
            yield pa.record_batch(columns, [*(name or f"column {n}" for n, name in enumerate(header, 1)), _LINE])

    try:
        spool = Spool(batches())
    except csv.Error as error:
        raise _QuotingError(
            f"Line {line} of {origin} has a quote out of place, or one that never closes: {error}."
        ) from error
    return Rows(
        spool.count,
        lambda index: {name: cell for name, cell in spool.read(index).items() if name != _LINE},
        checksum,
        lambda index: f"row {index} (line {spool.read(index)[_LINE]}) of {origin}",
        is_table=True,
    )
