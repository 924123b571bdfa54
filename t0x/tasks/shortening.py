"""Long fields cut short, so that a prompt fits and keeps its instruction."""

import re
from collections.abc import Mapping
from typing import Any

_LONGEST_WORD = 48  # Anything longer with no space is a URL, a blob, or text that is not written with spaces.
_MOST_PARTS = 32  # A list with more items is one text, in words, sentences or turns.
# A run of Thai, Lao, Tibetan, Burmese, Khmer, Japanese or Chinese that is longer than a name.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{6}")


def cut(value: Any, characters: int, keeps_items: bool = False) -> Any:
    """`value` with no text longer than `characters`. With `keeps_items`, as for choices, no list loses an item."""
    if type(value) is str:
        return _cut_text(value, characters)
    if isinstance(value, Mapping):
        return {key: cut(item, characters, keeps_items) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) > _MOST_PARTS and not keeps_items and all(isinstance(item, str) for item in value):
        return _first_items(value, characters)
    return [cut(item, characters, keeps_items) for item in value]


def _cut_text(text: str, characters: int) -> str:
    """At the end of a word, unless that would lose more than a word."""
    if len(text) <= characters:
        return text
    kept = text[: characters + 1].rpartition(" ")[0]
    word = text[len(kept) + 1 : len(kept) + 2 + _LONGEST_WORD].partition(" ")[0]
    return kept if kept and len(word) <= _LONGEST_WORD and not _UNSPACED.search(word) else text[:characters]


def _first_items(items: list[str], characters: int) -> list[str]:
    kept: list[str] = []
    for item in items:
        if len(item) > characters:
            return kept or [_cut_text(item, characters)]
        kept.append(item)
        characters -= len(item) + 1
    return kept
