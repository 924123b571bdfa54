"""Sequences for a decoder, merged where they begin alike."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from t0x.ops.batch import START_TOKEN
from t0x.tokens.vocabulary import Tokens

Choices = Sequence[tuple[Tokens, Tokens]]  # Of one example: a context and a continuation for each.

_ANY_SIZE = 2**31


@dataclass
class PrefixTree:
    """Decoder positions in depth-first order, as `DecoderBatch` describes them."""

    context: Tokens  # What the encoder reads, if there is one.
    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    subtree_ends: list[int] = field(default_factory=list)
    # For each prefix and continuation, the position that predicts each token of the continuation.
    paths: dict[tuple[Tokens, Tokens], list[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, tokens: Tokens) -> "PrefixTree":
        """One branch, which predicts nothing."""
        return cls((), list(tokens), list(range(len(tokens))), [len(tokens)] * len(tokens))

    def __len__(self) -> int:
        return len(self.tokens)


def trees_of(choices: Choices, has_encoder: bool, max_positions: int = _ANY_SIZE) -> list[PrefixTree]:
    """With an encoder, those of each context; without one, the contexts are part of the trees."""
    if not has_encoder:
        return list(build_trees(choices, max_positions))
    by_context: dict[Tokens, list[tuple[Tokens, Tokens]]] = {}
    for context, continuation in choices:
        by_context.setdefault(context, []).append(((START_TOKEN,), continuation))
    return [tree for context, own in by_context.items() for tree in build_trees(own, max_positions, context)]


def build_trees(
    pairs: Iterable[tuple[Tokens, Tokens]], max_positions: int, context: Tokens = ()
) -> Iterator[PrefixTree]:
    """The decoder reads each pair's prefix and predicts its continuation.

    One tree, or several where one would pass `max_positions`. A pair is never split.
    """
    tree = PrefixTree(context)
    path: list[int] = []  # From a root to the latest position. A subtree ends when its root leaves this.
    previous: Tokens = ()

    def leave(depth: int) -> None:
        for position in path[depth:]:
            tree.subtree_ends[position] = len(tree)
        del path[depth:]

    # In sorted order, which is depth-first, each sequence shares all that it can with the one before.
    for read, prefix, continuation in sorted((prefix + rest[:-1], prefix, rest) for prefix, rest in set(pairs)):
        shared = _common_length(read, previous)
        if tree and len(tree) + len(read) - shared > max(max_positions, len(tree)):
            leave(0)
            yield tree
            tree, shared = PrefixTree(context), 0
        leave(shared)
        path += range(len(tree), len(tree) + len(read) - shared)
        tree.tokens += read[shared:]
        tree.depths += range(shared, len(read))
        tree.subtree_ends += [0] * (len(read) - shared)
        tree.paths[prefix, continuation], previous = path[-len(continuation) :], read
    leave(0)
    if tree:
        yield tree


def count_positions(pairs: Iterable[tuple[Tokens, Tokens]]) -> int:
    """The size of the one tree that would hold them all."""
    read = sorted({prefix + rest[:-1] for prefix, rest in pairs})
    return sum(len(own) - _common_length(own, previous) for previous, own in itertools.pairwise([(), *read]))


def _common_length(first: Tokens, second: Tokens) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
