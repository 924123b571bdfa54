"""Gathers the shards' results into the table and its files."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tabulate
from etils import epath

from t0x.contamination.corpus import CorpusFile
from t0x.contamination.fields import Example
from t0x.contamination.index import SHORTEST
from t0x.contamination.shards import Search
from t0x.contamination.tokens import RULE, TOKEN
from t0x.errors import T0xError
from t0x.runtime.files import read_json_lines, write_whole

FORMAT = 1
RESULTS, MATCHES, SHARDS = "results.json", "matches.jsonl", ".shards"
_KIND = "contamination"
_KEYS = {"format", "dataset", "split", "field", "row", "file", "document", "passage"}  # Of a match.


@dataclass
class FieldResult:
    """Every count is of rows."""

    dataset: str
    split: str
    field: str
    matches: int = 0
    examples: int = 0
    short: int = 0  # No text has `min_tokens` tokens, so they cannot be among `matches`.
    short_matches: int = 0  # Not among `matches`, but a shorter text was found whole.
    unsearched: int = 0  # Those of `short` with no text that is long enough to look for at all.


@dataclass(frozen=True, repr=False)
class Contamination:
    settings: dict[str, Any]
    corpus: dict[str, int]
    datasets: list[FieldResult]
    missing: list[str]
    texts_sha256: str = ""  # Of the evaluation rows that were searched for.

    def __repr__(self) -> str:
        """The table."""
        headers = ["dataset", "split", "field", "matches/examples", "short", "short_matches", "unsearched"]
        rows = [
            [one.dataset, one.split, one.field, f"{one.matches}/{one.examples}", *dataclasses.astuple(one)[-3:]]
            for one in self.datasets
        ]
        length = self.settings["min_tokens"]
        notes = [
            f"A row matches if it shares {length} tokens in a row with one of {self.corpus['documents']:,} documents.",
            RULE,
        ]
        if any(one.short or one.short_matches for one in self.datasets):
            notes.append(
                f"Short rows have no text of {length} tokens. Shorter texts are looked for whole and counted apart, "
                f"in short_matches; those under {min(length, SHORTEST)} tokens are not searched."
            )
        return "\n".join([tabulate.tabulate(rows, headers), *notes])

    def save(self, directory: epath.Path, matches: epath.Path) -> None:
        """`matches` is about to become `matches.jsonl`. The old one must never stand beside this table."""
        summary = {"format": FORMAT, "kind": _KIND, **dataclasses.asdict(self), "matches_bytes": matches.stat().length}
        (directory / MATCHES).unlink(missing_ok=True)
        write_whole(directory / RESULTS, json.dumps(summary, indent=2) + "\n")


def require_replaceable(directory: epath.Path, settings: dict[str, Any], texts: str | None, overwrite: bool) -> None:
    """Refuses a folder in which this check would lose anything. `overwrite` gives up the results of another check."""
    earlier = _own_results(directory / RESULTS) if (directory / RESULTS).exists() else None
    if (directory / MATCHES).exists() and not (earlier and _are_its_matches(directory / MATCHES, earlier)):
        raise _not_ours(directory / MATCHES)
    if earlier is None or overwrite:
        return
    differing = [key for key, x in earlier["settings"].items() if key != "t0x_version" and settings.get(key, x) != x]
    if not differing and texts and earlier.get("texts_sha256", texts) != texts:
        differing = ["the tasks or their rows"]
    if differing:
        raise T0xError(
            f"{directory} holds the results of another check, which differs in {', '.join(differing)}. Choose another "
            "--output_dir, or replace them with --overwrite."
        )


def _own_results(path: epath.Path) -> dict[str, Any]:
    """`t0x eval` writes a file of the same name."""
    try:
        if (found := json.loads(path.read_bytes()))["kind"] == _KIND and isinstance(found["settings"], dict):
            return dict(found)
    except (ValueError, KeyError, TypeError):
        pass
    raise _not_ours(path)


def _are_its_matches(path: epath.Path, results: dict[str, Any]) -> bool:
    if results.get("matches_bytes", path.stat().length) != path.stat().length:
        return False
    try:
        lines = [line.keys() >= _KEYS for line in read_json_lines(path)]
    except (T0xError, AttributeError):
        return False
    return all(lines) and bool(lines) == bool(path.stat().length)


def _not_ours(path: epath.Path) -> T0xError:
    return T0xError(f"{path} is not from `t0x contamination`, and would be overwritten. Use another --output_dir.")


def write_matches(
    search: Search, files: Sequence[CorpusFile], examples: Sequence[Example], path: epath.Path
) -> tuple[list[FieldResult], int]:
    """Streams the passages into one file. Returns the table's rows, and the number of documents."""
    found: dict[bool, set[int]] = {False: set(), True: set()}  # Examples, by whether the text was short.
    total = 0
    with path.open("w") as output:
        for file in files:
            earlier = 0
            for line in search.results(file):
                if "documents" in line:
                    earlier += line["documents"]
                    continue
                found[line["short"]].add(number := line.pop("example"))
                dataset, split, field, row, _ = examples[number]
                about = {"format": FORMAT, "dataset": dataset, "split": split, "field": field, "row": row}
                line["document"] += earlier
                output.write(json.dumps(about | {"file": file.path} | line) + "\n")
            total += earlier
    if not total:
        raise T0xError("The corpus holds no documents.")
    return _count(examples, found[False], found[True], search.min_tokens), total


def _count(examples: Sequence[Example], long: set[int], short: set[int], min_tokens: int) -> list[FieldResult]:
    results: dict[tuple[str, str, str], FieldResult] = {}
    for number, (dataset, split, field, _, texts) in enumerate(examples):
        result = results.setdefault((dataset, split, field), FieldResult(dataset, split, field))
        longest = max((len(TOKEN.findall(text)) for text in texts), default=0)
        result.examples += 1
        result.matches += number in long
        result.short += longest < min_tokens
        result.short_matches += number in short and number not in long
        result.unsearched += longest < min(min_tokens, SHORTEST)
    return list(results.values())
