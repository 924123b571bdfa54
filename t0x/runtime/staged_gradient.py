"""The gradient of a function that runs in stages, as a forward and a backward program for each distinct stage.

So the layers of a stack share their programs, as in scoring. Each backward program also adds to the sums of its own
weights' gradients, in place, so a second copy of the whole gradient never exists.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from t0x.runtime.accumulation import accumulate
from t0x.runtime.stages import Call, Schedule, Step, in_stages, named_as

Policy = Callable[..., bool]  # As for `jax.checkpoint`: whether an operation's result is kept for the backward pass.


class gradient_in_stages(in_stages):
    """Of `function(static, weights, *rest)`, which returns a loss and anything else.

    It is called with `(call, static, weights, *rest, total)`. It returns `total`, which is donated, with the gradient
    added in float32, and what the function returned.
    """

    def __init__(self, function: Callable[..., Any], kept: Policy) -> None:
        super().__init__(function)
        self._kept = kept

    def over(
        self, call: Call, static: Hashable, each: Sequence[Any], total: Any, threads: int
    ) -> tuple[Any, list[Any]]:
        """The same for each of several `(weights, *rest)`, of which `threads` run at once.

        They add to one total. They take turns at each weight in a fixed order, so the rounding is always the same.
        """
        sums, structure = jax.tree.flatten(total)
        shared, latest = dict(zip(map(_Total, itertools.count()), sums, strict=False)), dict[_Total, Future[None]]()
        runs, queued, workers = [], [], [ThreadPoolExecutor(1) for _ in range(threads)]
        for arguments in each:
            leaves, own = jax.tree.flatten((*arguments, total))
            schedule = self._schedule(static, own, tuple((x.shape, x.dtype) for x in leaves))
            given = zip(schedule.arguments[: -len(sums)], leaves, strict=False)
            runs.append((schedule, schedule.constants | dict(given)))

        def run(step: Step, values: dict[Any, Any], after: Sequence[Future[None]]) -> None:
            for earlier in after:
                earlier.result()
            results = call(step.program, None, *((shared if x in shared else values)[x] for x in step.reads))
            for x, result in zip(step.writes, jax.block_until_ready(results), strict=True):
                (shared if x in shared else values)[x] = result
            for x in step.frees:
                del values[x]

        try:
            for first in range(0, len(runs), threads):
                together = runs[first : first + threads]
                for steps in itertools.zip_longest(*(schedule.steps for schedule, _ in together)):
                    for worker, step, (_, values) in zip(workers, steps, together, strict=False):
                        if step:
                            totals = [x for x in step.writes if x in shared]
                            queued.append(worker.submit(run, step, values, [latest[x] for x in totals if x in latest]))
                            latest |= dict.fromkeys(totals, queued[-1])
            for future in queued:
                future.result()
        finally:  # After an error or an interrupt, the rest is dropped.
            for future in queued:
                future.cancel()
            for worker in workers:
                worker.shutdown()
        results = [own.structure.unflatten(map((values | shared).get, own.results))[1] for own, values in runs]
        return jax.tree.unflatten(structure, shared.values()), results

    def _trace(self, static: Hashable, structure: Any, shapes: Sequence[Any]) -> Schedule:
        *inputs, of_total = structure.children()
        count = of_total.num_leaves
        # Traced with the weights as wide as their sums, since a gradient has the dtype of its weight.
        widened = [*shapes[-count:], *shapes[count:-count]]
        forward = super()._trace(static, jax.tree_util.treedef_tuple(inputs), widened)
        structure = jax.tree_util.treedef_tuple([of_total, forward.structure])
        return _differentiated(forward, count, self._kept)._replace(structure=structure)


class _Total(NamedTuple):
    """The variable that holds the sum for a weight. It is the same in every schedule."""

    weight: int


def _differentiated(forward: Schedule, count: int, kept: Policy) -> Schedule:
    """With respect to the first `count` arguments, of the first result."""
    weights, loss = forward.arguments[:count], forward.results[0]
    varying = set(weights)
    for step in forward.steps:
        depends = _dependent_outputs(step.piece, tuple(x in varying for x in step.reads))
        varying.update(step.writes[number] for number in depends)
    # Under adapters the first layer's input is constant. Its gradient is taken anyway, to share the others' programs.
    shared, arguments = defaultdict[Any, set[int]](set), set(forward.arguments)
    for step in forward.steps:
        shared[step.piece].update(place for place, x in enumerate(step.reads) if x in varying and x not in arguments)
    readers = Counter(x for step in forward.steps for x in set(step.reads))

    totals = [*map(_Total, range(count))]
    sums: dict[Any, Any] = dict(zip(weights, totals, strict=True))  # The variable that holds each gradient so far.
    constants, ahead, back = forward.constants | {sums.setdefault(loss, object()): np.float32(1)}, [], []
    for step in reversed(forward.steps):
        piece, name = step.piece, step.program.__name__
        outputs = tuple(place for place, x in enumerate(step.writes) if x in varying and x in sums)
        inputs = tuple(place for place, x in enumerate(step.reads) if x in varying or place in shared[piece])
        stage = _stage(piece, name, inputs, outputs, kept) if outputs else _constant_stage(piece, name)
        saved = [object() for _ in range(stage.saved)]
        ahead.append(Step(stage.forward, step.reads, [*step.writes, *saved], []))
        if not outputs:
            continue
        targets = list(dict.fromkeys(step.reads[place] for place in inputs))
        # What several stages read is summed from zero, so that the first of them needs no program of its own.
        for x in (x for x in targets if readers[x] > 1 and x not in sums):
            back.append(Step(_zeros(piece.in_avals[step.reads.index(x)]), [], [sums.setdefault(x, object())], []))
        slots = tuple(targets.index(step.reads[place]) for place in inputs)
        program = _backward(stage, name, slots, tuple(x in sums for x in targets))
        reads = [sums[x] for x in (*targets, *(step.writes[place] for place in outputs)) if x in sums]
        reads += [*(step.reads[place] for place in stage.rereads), *saved]
        back.append(Step(program, reads, [sums.setdefault(x, object()) for x in targets], []))

    results = [*totals, *forward.results]
    steps = _with_frees([*ahead[::-1], *back], results)
    return Schedule(steps, constants, [*forward.arguments, *totals], results, None)


def _with_frees(steps: Sequence[Step], results: Sequence[Any]) -> list[Step]:
    needed, freeing = set(results), []
    for step in reversed(steps):
        used = dict.fromkeys([*step.reads, *step.writes])
        freeing.append(step._replace(frees=[x for x in used if x not in needed]))
        needed.update(used)
    return freeing[::-1]


@functools.lru_cache(2048)
def _dependent_outputs(piece: Any, varies: tuple[bool, ...]) -> list[int]:
    """The places of the outputs that have a gradient. Masks and the like, which come out beside them, have none."""
    varying = {x for x, own in zip(piece.jaxpr.invars, varies, strict=True) if own}

    def is_varying(x: Any) -> bool:
        return not isinstance(x, core.Literal) and x in varying

    for equation in piece.jaxpr.eqns:
        if equation.primitive.name != "stop_gradient" and any(map(is_varying, equation.invars)):
            varying.update(x for x in equation.outvars if jnp.issubdtype(x.aval.dtype, jnp.inexact))
    return [place for place, x in enumerate(piece.jaxpr.outvars) if is_varying(x)]


class _Stage(NamedTuple):
    forward: Any  # A program that gives the piece's outputs, and then the values that it saves.
    saved: int  # Their number.
    rereads: tuple[int, ...] = ()  # The places of the inputs that the backward pass reads too.
    pull_back: Any = None  # From the outputs' gradients, those inputs and the saved values, to the inputs' gradients.


@functools.lru_cache(2048)
def _constant_stage(piece: Any, name: str) -> _Stage:
    return _Stage(_program(name, lambda *values: core.jaxpr_as_fun(piece)(*_as_traced(piece.in_avals, values))), 0)


@functools.lru_cache(2048)
def _stage(piece: Any, name: str, inputs: tuple[int, ...], outputs: tuple[int, ...], kept: Policy) -> _Stage:
    """`inputs` and `outputs` are the places of those that have gradients."""

    def linearize(*values: Any) -> Any:
        def run(*varying: Any) -> Any:
            results = core.jaxpr_as_fun(piece)(
                *(dict(enumerate(values)) | dict(zip(inputs, varying, strict=True))).values()
            )
            return [results[place] for place in outputs], results

        remembering = jax.checkpoint(run, policy=kept, prevent_cse=False)
        _, pull_back, results = jax.vjp(remembering, *(values[place] for place in inputs), has_aux=True)
        return results, pull_back

    traced, (results, pull_back) = jax.make_jaxpr(linearize, return_shape=True)(*piece.in_avals)
    jaxpr, structure = traced.jaxpr, jax.tree.structure(pull_back)
    residuals = jaxpr.outvars[len(results) :]
    # A program would copy an input to return it, so the backward program is given the input itself.
    variables = dict.fromkeys(x for x in residuals if not isinstance(x, core.Literal))
    rereads = tuple(place for place, x in enumerate(jaxpr.invars) if x in variables)
    saved = [x for x in variables if x not in set(jaxpr.invars)]
    given = [*(jaxpr.invars[place] for place in rereads), *saved]
    outvars, equations = [*jaxpr.outvars[: len(results)], *saved], list(map(_unrounded, jaxpr.eqns))
    saving = core.ClosedJaxpr(jaxpr.replace(outvars=outvars, eqns=equations), traced.consts)

    def pull_back_from(*values: Any) -> Any:
        known = dict(zip(given, _as_traced([x.aval for x in given], values[len(outputs) :]), strict=True))
        leaves = [x.val if isinstance(x, core.Literal) else known[x] for x in residuals]
        return jax.tree.unflatten(structure, leaves)(list(values[: len(outputs)]))

    return _Stage(_constant_stage(saving, name).forward, len(saved), rereads, pull_back_from)


def _unrounded(equation: Any) -> Any:
    """`jax.checkpoint` rounds what it saves to its own dtype. In float32 that only costs a copy."""
    is_idle = equation.primitive is jax.lax.reduce_precision_p and equation.params["mantissa_bits"] == 23
    return equation.replace(primitive=jax.lax.copy_p, params={}) if is_idle else equation


@functools.lru_cache(2048)
def _backward(stage: _Stage, name: str, slots: tuple[int, ...], has_sum: tuple[bool, ...]) -> Any:
    """The gradient of each input goes to the result that its slot names. Results start from their sums, if any."""

    def run(*values: Any) -> list[Any]:
        rest = iter(values)
        sums = [next(rest) if own else None for own in has_sum]
        return accumulate(sums, slots, functools.partial(stage.pull_back, *rest))

    return _program(f"{name}_backward", run, donated=sum(has_sum))


@functools.lru_cache(256)
def _zeros(aval: Any) -> Any:
    return _program("zeros", lambda: [jnp.zeros(aval.shape, aval.dtype)])


def _as_traced(avals: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """Widens weights that were cast. The matmuls narrow them again, and XLA drops both conversions."""
    return [x if x.dtype == aval.dtype else x.astype(aval.dtype) for aval, x in zip(avals, values, strict=True)]


def _program(name: str, function: Callable[..., Any], donated: int = 0) -> Any:
    named = named_as(name, lambda _, *values: function(*values))
    return jax.jit(named, static_argnums=0, donate_argnums=tuple(range(1, 1 + donated)))
