"""The one scoring primitive: the log-likelihood of each continuation of each context."""

import contextlib
import functools
import gc
import itertools
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Bool, Float

from t0x.errors import T0xError
from t0x.models.causal import Causal
from t0x.models.model import Model, network_for
from t0x.models.stages import Hidden, Params, Run, run_stage
from t0x.ops.compute import Attention, Compute, default_attention
from t0x.ops.matmul import resolve_dtype, round_kernels
from t0x.runtime.compilation_cache import enable_compilation_cache
from t0x.runtime.programs import Programs
from t0x.scoring.causal_passes import CausalPasses
from t0x.scoring.generation import Continuation, Pool, generate
from t0x.scoring.output_layer import OutputLayer
from t0x.scoring.request import Request, Score
from t0x.scoring.t5_passes import T5Passes
from t0x.tokens.vocabulary import Tokens

_BATCHES_IN_FLIGHT = 2  # One computes while the host lays out the other; on a CPU, each fills the other's idle cores.

Progress = Callable[[float], Any]


class Passes(Protocol):
    """How one kind of network goes through requests. A batch has `trees`, and a `size` by which to show progress."""

    def plan(self, continuations: Mapping[Tokens, Sequence[Tokens]]) -> Sequence[Any]: ...

    def prepare(self, params: Params, batches: Sequence[Any], run: Run) -> None:
        """Calls `run` with every shape that the batches need."""

    def states(self, params: Params, batch: Any, run: Run) -> tuple[list[Hidden], Bool[np.ndarray, "rows positions"]]:
        """The last hidden states, in pieces along the rows, and which of them are positions of the batch's trees."""


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A plan is many small objects with no cycles. Python would search all its objects for some, as a GPU waits."""
    with contextlib.ExitStack() as undo:
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        yield


@dataclass
class Timing:
    compile_seconds: float = 0.0
    score_seconds: float = 0.0


class Scorer:
    """Scores token sequences under one model. It keeps what it compiles, so make one and reuse it.

    `batch_tokens` sets the size of a call. It changes speed and memory, but not the scores.
    """

    def __init__(
        self,
        model: Model,
        dtype: str | None = None,
        batch_tokens: int | None = None,
        attention: Attention | None = None,
    ) -> None:
        enable_compilation_cache()
        self.dtype = resolve_dtype(dtype)
        self.timing = Timing()  # Of the latest call.
        self.batch_tokens = batch_tokens or (1024 if model.layout.platform == "cpu" else 8192)
        attention = attention or default_attention(model.layout, self.dtype, model.config.head_dim)
        self._network = network = network_for(model.config, Compute(self.dtype, model.layout, attention))
        self._positions = positions = max(1, self.batch_tokens // 4)
        self._passes: Passes = (
            CausalPasses(network, positions) if isinstance(network, Causal) else T5Passes(network, self.batch_tokens)
        )
        self._programs = Programs()
        self.use(model)

    def use(self, model: Model) -> None:
        """Switches to other weights of the same architecture, compiling nothing anew."""
        if self.dtype == "float32" and any(weight.dtype != self.dtype for weight in jax.tree.leaves(model.params)):
            raise T0xError(f"{model.name} was loaded in bfloat16. Give that dtype here too, or load it in float32.")
        self.model = model
        self.release()

    def release(self) -> None:
        """Frees the rounded copy of the weights until it is next needed."""
        for name in ("_params", "_output_weights"):
            vars(self).pop(name, None)

    @functools.cached_property
    def _params(self) -> Params:
        return round_kernels(self.model.params, self.dtype)

    @functools.cached_property
    def _output_weights(self) -> jax.Array:
        """A rounded copy, if they are the embedding."""
        return self._network.output_weights(self._params).astype(self.dtype)

    def score(self, requests: Sequence[Request], on_progress: Progress = lambda _: None) -> list[list[Score]]:
        """The scores of each request's continuations. `on_progress` is told the fraction done."""
        with self._timed():
            continuations: dict[Tokens, list[Tokens]] = defaultdict(list)  # A context is read once for all requests.
            for number, (context, own) in enumerate(requests):
                self._check(number, context, *own)
                continuations[tuple(context)] += map(tuple, own)
            batches = self._passes.plan(continuations)
            trees = [tree for batch in batches for tree in batch.trees]
            output = OutputLayer(self._network, self._programs, self._positions, trees)
            if self.model.layout.mesh is None:
                self._compile(batches, output)
            with ThreadPoolExecutor(_BATCHES_IN_FLIGHT) as pool:
                scores = output.score(self._output_weights, self._states(pool, batches, on_progress))
            return [[scores[tuple(context), tuple(choice)] for choice in choices] for context, choices in requests]

    def generate(
        self,
        requests: Sequence[Continuation],
        is_finished: Callable[[Sequence[int]], bool],
        on_progress: Progress = lambda _: None,
    ) -> list[Tokens]:
        """The greedy continuation of each context, until `is_finished` says so or it reaches its limit."""
        requests = [Continuation(tuple(context), limit) for context, limit in requests]
        room = getattr(self.model.config, "max_positions", math.inf)
        for number, (context, limit) in enumerate(requests):
            self._check(number, context)
            if not 0 < limit <= room + 1 - len(context):
                raise T0xError(f"Request {number} asks for {limit} tokens after {len(context):,}, which cannot be.")
        with self._timed():
            pool = Pool(self._network, self._params, self._output_weights, self._programs, self.batch_tokens)
            return generate(pool, requests, is_finished, on_progress)

    def _check(self, number: int, *sequences: Tokens) -> None:
        limit = self.model.config.vocab_size
        for tokens in sequences:
            if len(tokens) == 0:
                raise T0xError(f"Request {number} has a context or a continuation with no tokens.")
            if not 0 <= min(tokens) <= max(tokens) < limit:
                raise T0xError(f"Request {number} has a token outside the model's vocabulary of {limit:,}.")

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        started, compiled = time.perf_counter(), self._programs.seconds
        with _collector_paused():
            yield
        compiling = self._programs.seconds - compiled
        self.timing = Timing(compiling, time.perf_counter() - started - compiling)

    def _compile(self, batches: Sequence[Any], output: OutputLayer) -> None:
        """All at once. On a mesh, a stage has to wait for the one before, to learn how its inputs are split."""
        params = self._params
        with self._programs.compiling() as pool:
            output.prepare(pool, self._output_weights)
            self._passes.prepare(params, batches, functools.partial(self._programs.prepare, pool, run_stage))

    def _states(
        self, pool: ThreadPoolExecutor, batches: Sequence[Any], on_progress: Progress
    ) -> Iterator[Float[np.ndarray, "positions emb"]]:
        """The first batches start at once, before anything is asked of the result."""
        layout, done = self.model.layout, np.cumsum([batch.size for batch in batches])
        compute = functools.partial(
            self._passes.states, self._params, run=functools.partial(self._programs.call, run_stage)
        )

        def start(batch: Any) -> Callable[[], Any]:
            # The devices of a mesh must be given programs in one order, so by one thread.
            return functools.partial(tuple, compute(batch)) if layout.mesh else pool.submit(compute, batch).result

        def finish(number: int) -> np.ndarray:
            queue.extend(itertools.islice(upcoming, 1))
            pieces, is_real = queue.popleft()()
            hidden = np.concatenate([layout.to_host(piece) for piece in pieces], axis=1)[is_real]
            on_progress(done[number] / done[-1])
            return hidden

        upcoming = map(start, batches)
        queue = deque(itertools.islice(upcoming, _BATCHES_IN_FLIGHT))
        return map(finish, range(len(batches)))
