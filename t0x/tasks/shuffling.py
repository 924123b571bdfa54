"""Seeded orders that need no memory and no history, so any point of a run can be returned to."""

import hashlib

_ROUNDS = 6


def hash_to_int(*parts: object) -> int:
    """64 bits that depend on `parts` alone, in every process and Python version."""
    return _hash("/".join(map(str, parts)))


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def permute(index: int, size: int, key: str) -> int:
    """Item `index` of a shuffle of `range(size)`: a Feistel network, applied until it lands in range."""
    half = ((size - 1).bit_length() + 1) // 2
    mask = (1 << half) - 1
    while True:
        left, right = index >> half, index & mask
        for number in range(_ROUNDS):
            left, right = right, left ^ (_hash(f"{key}/{number}/{right}") & mask)
        index = left << half | right
        if index < size:
            return index
