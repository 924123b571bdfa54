"""Where the rows are of T0's datasets that the Hub has only as loading scripts, which `datasets` no longer runs.

Most have a Parquet copy that the Hub made before it stopped. Three have their authors' text files, which are read here.
"""

import io
import itertools
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

import pyarrow as pa

from t0x.prompts.template import Row
from t0x.sources.rows import MissingDataError

Download = Callable[[str], str]  # From the pattern of a file in the repository to its path on this machine.

_BATCH_ROWS = 1024
_SUMMARIES = pa.schema({"document": pa.string(), "summary": pa.string()})
_TEXTS = pa.list_(pa.string())
_INFOBOX = pa.struct({"column_header": _TEXTS, "row_number": pa.list_(pa.int16()), "content": _TEXTS})
_BIOGRAPHIES = pa.schema(
    {"input_text": pa.struct({"table": _INFOBOX, "context": pa.string()}), "target_text": pa.string()}
)


class Origin(NamedTuple):
    commit: str | None
    read: Callable[[Download, str], Iterator[pa.RecordBatch]] | None = None  # None for the Hub's Parquet copy.


def _multi_news(download: Download, split: str) -> Iterator[pa.RecordBatch]:
    name = _file_of(split, validation="val")
    with open(download(f"data/{name}.src.cleaned"), "rb") as news, open(download(f"data/{name}.tgt"), "rb") as digests:
        rows = (
            {"document": document.strip().replace("NEWLINE_CHAR", "\n"), "summary": summary.strip()}
            for document, summary in zip(_lines(news), _lines(digests), strict=True)
        )
        yield from _batches(rows, _SUMMARIES)


def _gigaword(download: Download, split: str) -> Iterator[pa.RecordBatch]:
    name = _file_of(split, validation="dev")
    with zipfile.ZipFile(download("*.zip")) as archive:
        texts = [_member(archive, f"org_data/{name}.{side}.txt") for side in ("src", "tgt")]
        unknown = "<unk>" if split == "test" else "UNK"  # As the dataset's script has it.
        rows = (
            {key: text.strip().replace("<unk>", unknown) for key, text in zip(_SUMMARIES.names, pair, strict=True)}
            for pair in zip(*texts, strict=True)
        )
        yield from _batches(rows, _SUMMARIES)


def _wiki_bio(download: Download, split: str) -> Iterator[pa.RecordBatch]:
    name = _file_of(split, validation="valid")
    with zipfile.ZipFile(download("data/wikipedia-biography-dataset.zip")) as archive:
        boxes, titles, counts, sentences = (
            _member(archive, f"{name}/{name}.{kind}") for kind in ("box", "title", "nb", "sent")
        )
        rows = (
            {
                "input_text": {"table": _infobox(box), "context": title},
                "target_text": "".join(itertools.islice(sentences, int(count))),
            }
            for box, title, count in zip(boxes, titles, counts, strict=True)
        )
        yield from _batches(rows, _BIOGRAPHIES)


def _infobox(line: str) -> Row:
    """Each word is written as `birth_date_2:june`, and an empty field as `image:<none>`."""
    fields = defaultdict(list)
    for key, _, word in (cell.partition(":") for cell in line.rstrip("\n").split("\t")):
        if word and word != "<none>":
            fields[key.rpartition("_")[0]].append(word)
    contents = list(map(" ".join, fields.values()))
    return {"column_header": list(fields), "row_number": [1] * len(fields), "content": contents}


def _file_of(split: str, validation: str) -> str:
    if split not in ("train", "validation", "test"):
        raise MissingDataError(f"it has no split {split!r}, only train, validation and test")
    return validation if split == "validation" else split


def _member(archive: zipfile.ZipFile, ending: str) -> Iterator[str]:
    if not (names := [name for name in archive.namelist() if f"/{name}".endswith(f"/{ending}")]):
        raise MissingDataError(f"its archive has no {ending}")
    return _lines(archive.open(names[0]))


def _lines(file: IO[bytes]) -> Iterator[str]:
    """Only a line feed ends a row. A carriage return may be part of its text."""
    return io.TextIOWrapper(file, "utf-8", newline="\n")


def _batches(rows: Iterable[Row], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    while own := list(itertools.islice(rows, _BATCH_ROWS)):
        yield pa.RecordBatch.from_pylist(own, schema)


# dream, quoref, wiki_hop and wiqa are read like any other script dataset: from its Parquet copy as it stands.
ORIGINS = {
    "allenai/cosmos_qa": Origin("ed50fe83db62b355759053b1cd5eef344ee371e0"),
    "allenai/social_i_qa": Origin("537a2ec8ec565adc0b70b70752893e59e024df26"),
    "CogComp/trec": Origin("65752bf53af25bc935a0dce92fb5b6c930728450"),
    "alexfabbri/multi_news": Origin("38cb206959a2cca3aa49858914fba76258a3dcaf", _multi_news),
    "michaelauli/wiki_bio": Origin("3a00c01f03c79c4799a4b884bd9508a1eea47b6a", _wiki_bio),
    "Harvard/gigaword": Origin(None, _gigaword),
}
