"""The token rule, exactly for one passage and as hashes for a long text."""

import functools
import re
import sys
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8, UInt32, UInt64

TOKEN = re.compile(r"\w+|[^\w\s]")
RULE = "A token is a run of letters, digits and _, or any other character but white space. Case is ignored."

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # Rows are read with U+FFFD in its place, so the two are equal.
_SPACE, _WORD, _MARK = range(3)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Tokens(NamedTuple):
    starts: Int[np.ndarray, " tokens+1"]  # In characters; the last is the length of the text.
    hashes: UInt32[np.ndarray, " tokens"]


@functools.lru_cache(maxsize=4096)  # Rows often share a passage.
def exact_tokens(passage: str) -> list[str]:
    return [token.casefold() for token in TOKEN.findall(_HALF_CHARACTER.sub("\ufffd", passage))]


def hashed_tokens(text: str) -> Tokens:
    """Equal tokens get equal hashes. So do anagrams, which costs little, since every hit is verified."""
    kind_of, value_of = _character_tables()
    characters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.intp)
    kinds = kind_of.take(characters)
    is_start = np.ones(len(text) + 1, bool)
    np.not_equal(kinds, _SPACE, out=is_start[:-1])
    is_start[1:-1] &= (kinds[1:] & kinds[:-1]) != _WORD
    starts = np.flatnonzero(is_start)
    sums = np.zeros(len(text) + 1, np.uint32)
    np.cumsum(value_of.take(characters), dtype=np.uint32, out=sums[1:])
    return Tokens(starts, np.diff(sums.take(starts)))


def window_hashes(hashes: UInt32[np.ndarray, " tokens"], width: int) -> UInt64[np.ndarray, " windows"]:
    """A hash of the `width` tokens at every offset."""
    wide = hashes.astype(np.uint64)
    windows = np.zeros(max(len(hashes) - width + 1, 0), np.uint64)
    for offset in range(width):
        windows += wide[offset : offset + len(windows)]
        windows *= _MULTIPLIER
    return windows


@functools.cache
def _character_tables() -> tuple[UInt8[np.ndarray, " unicode"], UInt32[np.ndarray, " unicode"]]:
    """Each character's kind, and the value that it adds to its token's hash."""
    unicode = np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    kinds = np.full(len(unicode), _MARK, np.uint8)
    for kind, pattern in ((_SPACE, r"\s+"), (_WORD, r"\w+")):
        for run in re.finditer(pattern, unicode):
            kinds[run.start() : run.end()] = kind
    values = np.random.default_rng(0).integers(2**32, size=len(unicode), dtype=np.uint32)
    values[kinds == _SPACE] = 0
    values[0xD800:0xE000] = values[0xFFFD]
    for code, character in enumerate(unicode[:0x20000]):  # No later plane has case.
        if (folded := character.casefold()) != character:
            values[code] = values[list(map(ord, folded))].sum(dtype=np.uint32)
    return kinds, values
