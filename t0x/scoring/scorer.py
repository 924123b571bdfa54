"""The one scoring primitive: the log-likelihood of each continuation of each context."""

import contextlib
import copy
import dataclasses
import functools
import gc
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, Self

import jax
import numpy as np

from t0x.errors import T0xError
from t0x.models.adapting import merged
from t0x.models.model import Model
from t0x.models.module import Hidden, Params
from t0x.models.weights import by_path, nested, weight_shardings
from t0x.ops.compute import Attention, Compute
from t0x.ops.matmul import cast_kernels, dtype_for
from t0x.runtime import hosts
from t0x.runtime.compilation_cache import enable_compilation_cache
from t0x.runtime.programs import Programs
from t0x.runtime.stages import Call
from t0x.scoring.decoder_passes import DecoderPasses
from t0x.scoring.decoding.base import Continuation, Decoding, Generated, IsFinished
from t0x.scoring.decoding.greedy import Greedy
from t0x.scoring.encoder_decoder_passes import EncoderDecoderPasses
from t0x.scoring.generation import generate
from t0x.scoring.output_layer import OutputLayer, States
from t0x.scoring.prefix_tree import Choices
from t0x.scoring.request import Request, Score
from t0x.scoring.steps import Runner
from t0x.scoring.strategy import choose_team, default_batch_tokens
from t0x.scoring.thin_steps import StepWeights
from t0x.tokens.vocabulary import Tokens

_BATCHES_IN_FLIGHT = 2  # One computes while the host lays out the other; on a CPU, each fills the other's idle cores.

Progress = Callable[[float], Any]


class Passes(Protocol):
    """How one kind of network goes through requests. A batch has `trees`, and a `size` by which to show progress."""

    def plan(self, pairs: Choices) -> Sequence[Any]: ...

    def prepare(self, prepare: Call, params: Params, batches: Sequence[Any]) -> list[Hidden]:
        """Starts compiling for every shape that the batches need, and returns the shapes of their states."""

    def states(self, call: Call, params: Params, batch: Any) -> States: ...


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

    `batch_tokens` sets the size of a call. It changes speed and memory, but not the scores. On several hosts, all
    make the same calls and get the same answers, and the requests are shared out among them.
    """

    def __init__(
        self,
        model: Model,
        dtype: str | None = None,
        batch_tokens: int | None = None,
        attention: Attention | None = None,
    ) -> None:
        enable_compilation_cache()
        self.dtype = dtype_for(model.params, dtype)
        self.timing = Timing()  # Of the latest call.
        self.batch_tokens = batch_tokens or default_batch_tokens(model.layout)
        attention = model.attention(self.dtype, attention)
        compute = Compute(self.dtype, model.layout, attention)
        self.team = choose_team(model, compute, self.batch_tokens)
        self._network = network = model.family(model.config, dataclasses.replace(compute, layout=self.team.layout))
        self._positions = positions = max(1, self.batch_tokens // 4)
        self._passes: Passes = (
            EncoderDecoderPasses(network, self.batch_tokens)
            if network.has_encoder
            else DecoderPasses(network, positions)
        )
        self._programs = Programs()
        self.use(model)

    def use(self, model: Model) -> None:
        """Switches to other weights of the same architecture, compiling nothing anew."""
        dtype_for(model.params, self.dtype)
        self.model = model
        self.release()

    def release(self) -> None:
        """Frees the cast copy of the weights until it is next needed."""
        for name in ("_params", "_output_params", "_step_weights"):
            vars(self).pop(name, None)

    def apart(self) -> Self:
        """A scorer for requests that only this host's team makes. Every host calls this at the same point."""
        if self.team.count == 1:
            return self
        _ = self._params  # Copying the weights takes all the hosts.
        own = copy.copy(self)
        own.team = dataclasses.replace(self.team, number=0, count=1)
        return own

    @functools.cached_property
    def _params(self) -> Params:
        """An adapter is merged, so that it costs nothing."""
        model = self.model
        params = cast_kernels(merged(model.adapter, model.params), self.dtype)
        if self.team.layout == model.layout:
            return params
        return dict(
            jax.tree.map(
                lambda weight, sharding: self.team.copy(weight, model.layout, sharding),
                params,
                weight_shardings(self._network, params),
            )
        )

    @functools.cached_property
    def _output_params(self) -> Params:
        """With a cast copy of the embedding, if that gives the logits."""
        weights, path = by_path(self._params), self._network.output_weight
        return nested(weights | {path: weights[path].astype(self.dtype)})

    @functools.cached_property
    def _step_weights(self) -> StepWeights:
        return StepWeights(self._network, self._params, self._output_params)

    def score(self, requests: Sequence[Request], on_progress: Progress = lambda _: None) -> list[list[Score]]:
        """The scores of each request's continuations. `on_progress` is told the fraction done."""
        with self._timed():
            for number, (context, own) in enumerate(requests):
                self._check(number, context, *own)
            if self.team.count > 1:
                rows = self._shared_out(requests, lambda scorer, own: scorer.score(own, on_progress))
                return [[Score(*score) for score in row] for row in rows]
            batches = self._passes.plan([(tuple(context), tuple(one)) for context, own in requests for one in own])
            trees = [tree for batch in batches for tree in batch.trees]
            output = OutputLayer(self._network, self._output_params, self._positions, trees)
            if self.team.layout.mesh is None:
                self._compile(batches, output)
            with ThreadPoolExecutor(_BATCHES_IN_FLIGHT) as pool:
                scores = output.score(self._programs.call, self._states(pool, batches, on_progress))
            return [[scores[tuple(context), tuple(choice)] for choice in choices] for context, choices in requests]

    def generate(
        self, requests: Sequence[Continuation], is_finished: IsFinished, on_progress: Progress = lambda _: None
    ) -> list[Tokens]:
        """The greedy continuation of each context, until `is_finished` says so or it reaches its limit."""
        return [output.tokens for (output,) in self.decode(requests, is_finished, Greedy(), on_progress)]

    def decode(
        self,
        requests: Sequence[Continuation],
        is_finished: IsFinished,
        decoding: Decoding,
        on_progress: Progress = lambda _: None,
    ) -> list[list[Generated]]:
        """Each request's outputs under a way of decoding, such as `t0x.BeamSearch()` or `t0x.Sampling()`.

        A request is a context, the most tokens to add, and optionally a key that picks its random numbers.
        """
        requests = [
            Continuation(tuple(context), limit, number if key is None else key)
            for number, (context, limit, key) in enumerate(Continuation(*request) for request in requests)
        ]
        room = self.model.max_positions or math.inf
        for number, (context, limit, _) in enumerate(requests):
            self._check(number, context)
            if not 0 < limit <= room + 1 - len(context):
                raise T0xError(f"Request {number} asks for {limit} tokens after {len(context):,}, which cannot be.")
        with self._timed():
            if self.team.count > 1:
                rows = self._shared_out(
                    requests, lambda scorer, own: scorer.decode(own, is_finished, decoding, on_progress)
                )
                return [[Generated(tuple(tokens), score) for tokens, score in row] for row in rows]
            runner = Runner(self._network, self._params, self._step_weights, self._programs.call, self.batch_tokens)
            return generate(runner, decoding, requests, is_finished, on_progress)

    def _shared_out(self, requests: Sequence[Any], answer: Callable[["Scorer", Sequence[Any]], Any]) -> list[Any]:
        """The teams take the requests in turn. Every host gets all the answers, as JSON."""
        team, scorer = self.team, self.apart()
        with hosts.failing_together():
            own = answer(scorer, requests[team.number :: team.count])
        by_team = team.gather(own)
        return [by_team[number % team.count][number // team.count] for number in range(len(requests))]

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
        with self._programs.compiling() as pool:
            prepare = functools.partial(self._programs.prepare, pool)
            output.prepare(prepare, self._passes.prepare(prepare, self._params, batches))

    def _states(self, pool: ThreadPoolExecutor, batches: Sequence[Any], on_progress: Progress) -> Iterator[States]:
        """The first batches start at once, before anything is asked of the result."""
        layout, done = self.team.layout, np.cumsum([batch.size for batch in batches])
        compute = functools.partial(self._passes.states, self._programs.call, self._params)

        def start(batch: Any) -> Callable[[], Any]:
            # The devices of a mesh must be given programs in one order, so by one thread.
            return functools.partial(tuple, compute(batch)) if layout.mesh else pool.submit(compute, batch).result

        def finish(number: int) -> States:
            queue.extend(itertools.islice(upcoming, 1))
            pieces, is_real = queue.popleft()()
            pieces[-1].block_until_ready()  # Or the host would run ahead, and hold every batch's states at once.
            on_progress(done[number] / done[-1])
            return pieces, is_real

        upcoming = map(start, batches)
        queue = deque(itertools.islice(upcoming, _BATCHES_IN_FLIGHT))
        return map(finish, range(len(batches)))
