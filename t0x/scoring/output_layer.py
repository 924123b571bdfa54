"""From the decoder's states to scores. Only the positions that predict a token reach the output layer.

They are collected on the devices, each replica its own, until they fill a call. Only scores come to the host.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from t0x.models.module import Hidden, Params
from t0x.models.network import Network
from t0x.runtime.mesh import Layout
from t0x.runtime.stages import Call, in_stages
from t0x.scoring.log_probabilities import score_tokens
from t0x.scoring.prefix_tree import PrefixTree
from t0x.scoring.request import Score
from t0x.tokens.vocabulary import Tokens

_QUERIES_PER_POSITION = 4

# A batch's last hidden states, in pieces along the rows, and which of them are positions of its trees.
States = tuple[Sequence[Hidden], Bool[np.ndarray, "rows positions"]]

_score_tokens = in_stages(score_tokens)


@functools.partial(jax.jit, static_argnums=0)
def _collect(
    layout: Layout, chunk: Float[Array, "replicas size emb"], states: Hidden, sources: Int[Array, "replicas size"]
) -> Float[Array, "replicas size emb"]:
    """Copies from each replica's own rows into its part of the chunk. A negative source leaves that place as it is."""
    taken = jax.vmap(lambda own, places: own[places])(states.reshape(len(chunk), -1, states.shape[-1]), sources)
    return layout.constrain(jnp.where(sources[..., None] >= 0, taken, chunk), "batch")


class OutputLayer:
    """Answers queries, each a position and a token, in calls of up to `most` positions on each replica."""

    def __init__(self, network: Network, params: Params, most: int, trees: Sequence[PrefixTree]) -> None:
        self._network, self._params, self._trees, self._layout = network, params, trees, network.compute.layout
        is_small = 0 < sum(map(len, trees)) <= most // 4 * self._layout.replicas
        self._shape = self._layout.replicas, most // 4 if is_small else most

    def prepare(self, prepare: Call, states: Iterable[Hidden]) -> None:
        chunk, queries = self._empty_chunk(), np.zeros((self._shape[0], self._capacity), np.int32)
        _score_tokens(prepare, self._network, self._params, chunk, queries, queries)
        for own in states:
            prepare(_collect, self._layout, chunk, own, np.zeros(self._shape, np.int32))

    def score(self, call: Call, batches: Iterable[States]) -> dict[tuple[Tokens, Tokens], Score]:
        """Scores by context and continuation. The batches have the trees in order."""
        if not (trees := self._trees):
            return {}
        # A T5's context is the encoder's input. A decoder-only model's is the prefix.
        pairs = [(tree.context or prefix, continuation) for tree in trees for prefix, continuation in tree.paths]
        lengths = np.array([len(continuation) for _, continuation in pairs])
        offsets = itertools.accumulate(map(len, trees), initial=0)
        paths = [
            np.add(path, offset) for tree, offset in zip(trees, offsets, strict=False) for path in tree.paths.values()
        ]
        tokens = np.concatenate([continuation for _, continuation in pairs])
        vocab_size = self._network.config.vocab_size
        queries, query_of_token = np.unique(np.concatenate(paths) * vocab_size + tokens, return_inverse=True)
        log_probabilities, is_top = self._answer(call, batches, *np.divmod(queries, vocab_size))
        starts = np.cumsum(lengths) - lengths
        sums = np.add.reduceat(log_probabilities[query_of_token], starts).tolist()
        is_greedy = np.logical_and.reduceat(is_top[query_of_token], starts).tolist()
        return dict(zip(pairs, map(Score, sums, lengths.tolist(), is_greedy), strict=True))

    @property
    def _capacity(self) -> int:
        return self._shape[1] * _QUERIES_PER_POSITION

    def _empty_chunk(self) -> Float[np.ndarray, "replicas size emb"]:
        return np.zeros((*self._shape, self._network.config.emb_dim), np.float32)

    def _answer(
        self,
        call: Call,
        batches: Iterable[States],
        positions: Int[np.ndarray, " queries"],
        tokens: Int[np.ndarray, " queries"],
    ) -> tuple[Float[np.ndarray, " queries"], Bool[np.ndarray, " queries"]]:
        """Each token's log-probability, and whether none is higher. `positions` is sorted."""
        calls = []
        for chunk, held in self._chunks(call, batches, np.unique(positions)):
            first, last = (np.searchsorted(positions, held, side) for side in ("left", "right"))
            counts = last - first
            # For each replica: the place of each query in the chunk, and its number.
            places = [np.repeat(np.arange(len(own)), own) for own in counts]
            numbers = [
                (start - np.cumsum(own) + own)[at] + np.arange(len(at))
                for start, own, at in zip(first, counts, places, strict=True)
            ]
            for start in range(0, max(map(len, places)), self._capacity):
                at, asked = (_padded([x[start:] for x in own], self._capacity) for own in (places, numbers))
                queries = self._layout.place_rows((at, tokens[asked].astype(np.int32)))
                # Read at the end, or a GPU would empty its queue meanwhile.
                calls.append((asked, _score_tokens(call, self._network, self._params, chunk, *queries)))
        results = np.zeros(len(tokens)), np.zeros(len(tokens), bool)
        for asked, answers in calls:
            for result, answer in zip(results, answers, strict=True):
                result[asked[asked >= 0]] = self._layout.to_host(answer)[asked >= 0]
        return results

    def _chunks(
        self, call: Call, batches: Iterable[States], needed: Int[np.ndarray, " positions"]
    ) -> Iterable[tuple[Float[Array, "replicas size emb"], Int[np.ndarray, "replicas size"]]]:
        """Each with the position that it holds at each place, or -1."""
        chunk, held = self._layout.place_rows(self._empty_chunk()), np.full(self._shape, -1)
        for piece, positions in self._pieces(batches, needed):
            while (positions >= 0).any():
                sources = np.full(self._shape, -1, np.int32)
                for own_sources, own_held, waiting in zip(sources, held, positions, strict=True):
                    free, taken = np.flatnonzero(own_held < 0), np.flatnonzero(waiting >= 0)
                    free, taken = free[: len(taken)], taken[: len(free)]
                    own_sources[free], own_held[free], waiting[taken] = taken, waiting[taken], -1
                chunk = call(_collect, self._layout, chunk, piece, self._layout.place_rows(sources))
                if (held[:, -1] >= 0).any():
                    yield chunk, held
                    held = np.full(self._shape, -1)
        if (held >= 0).any():
            yield chunk, held

    def _pieces(
        self, batches: Iterable[States], needed: Int[np.ndarray, " positions"]
    ) -> Iterable[tuple[Hidden, Int[np.ndarray, "replicas _"]]]:
        """Each with the number of each of its positions among all the trees', or -1 where none is needed."""
        start = 0
        for pieces, is_real in batches:
            numbers = np.full(is_real.shape, -1)
            own = np.arange(start, start := start + int(is_real.sum()))
            numbers[is_real] = np.where(needed[np.searchsorted(needed, own) % len(needed)] == own, own, -1)
            for piece, positions in zip(pieces, np.split(numbers, len(pieces), axis=1), strict=True):
                yield piece, positions.reshape(self._shape[0], -1)


def _padded(rows: Sequence[Int[np.ndarray, " _"]], size: int) -> Int[np.ndarray, "rows size"]:
    padded = np.full((len(rows), size), -1, np.int32)
    for row, values in zip(padded, rows, strict=True):
        row[: len(values)] = values[:size]
    return padded
