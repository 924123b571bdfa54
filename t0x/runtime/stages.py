"""Runs a pure function as several programs, so that all the layers of a stack share one.

`jax.jit` would inline every layer, and compile for a time that grows with depth. Here the function is traced as usual,
and its trace is cut at each call of a `stage`.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import core

_MARK = "stage_"
_TRACING = threading.RLock()  # Or two threads would each trace, and then compile, programs of their own.

Call = Callable[..., Any]  # `Programs.call`, or `Programs.prepare` with its pool.


def stage(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """`function`, jitted with a static first argument, and marked as a program of its own under `in_stages`."""
    return jax.jit(named_as(_MARK + name, function), static_argnums=0)


class Step(NamedTuple):
    program: Any
    reads: list[Any]  # Variables of the trace, as are the next two.
    writes: list[Any]
    frees: list[Any]
    piece: Any = None  # The part of the trace that the program runs.


class Schedule(NamedTuple):
    steps: list[Step]
    constants: dict[Any, Any]
    arguments: list[Any]
    results: list[Any]
    structure: Any  # Of the results.


class in_stages:
    """A decorator. The first argument is static. With `donate`, the last is updated in place, and so is gone."""

    def __init__(self, function: Callable[..., Any], donate: bool = False) -> None:
        self._function, self._donate = function, donate
        self._schedule = functools.lru_cache(512)(self._trace)

    def __call__(self, call: Call, static: Hashable, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        with _TRACING:
            schedule = self._schedule(static, structure, tuple((x.shape, x.dtype) for x in leaves))
        values = schedule.constants | dict(zip(schedule.arguments, leaves, strict=True))
        for program, reads, writes, frees, _ in schedule.steps:
            values.update(zip(writes, call(program, None, *map(values.__getitem__, reads)), strict=True))
            for variable in frees:
                del values[variable]
        return schedule.structure.unflatten(map(values.__getitem__, schedule.results))

    def _trace(self, static: Hashable, structure: Any, shapes: Sequence[Any]) -> Schedule:
        arguments = structure.unflatten(itertools.starmap(jax.ShapeDtypeStruct, shapes))
        traced, results = jax.make_jaxpr(self._function, static_argnums=0, return_shape=True)(static, *arguments)
        donated = len(jax.tree.leaves(arguments[-1])) * self._donate
        return _cut(traced, self._function.__name__, donated)._replace(structure=jax.tree.structure(results))


def _cut(traced: Any, name: str, donated_arguments: int) -> Schedule:
    jaxpr = traced.jaxpr
    constants = dict(zip(jaxpr.constvars, traced.consts, strict=True))
    borrowed = {*constants, *jaxpr.invars[: len(jaxpr.invars) - donated_arguments]}

    def variable(atom: Any) -> Any:
        """Literals cannot be hashed, so each becomes a constant."""
        if isinstance(atom, core.Literal):
            constants[key := object()] = jax.numpy.asarray(atom.val, getattr(atom.aval, "dtype", None))
            borrowed.add(key)
            return key
        return atom

    # From the end, so that what is still needed is known at each step.
    results, steps = list(map(variable, jaxpr.outvars)), []
    needed = set(results)
    for is_stage, run in itertools.groupby(reversed(jaxpr.eqns), _is_stage):
        for group in ([one] for one in run) if is_stage else [list(run)]:
            equations = _only_needed(group, needed)
            if not equations:
                continue
            made = [x for equation in equations for x in equation.outvars]
            read = [x for equation in equations for x in equation.invars]
            if is_stage:
                inner, writes, reads = equations[0].params, made, list(map(variable, read))
                piece, own_name, fixed = inner["jaxpr"], inner["name"].removeprefix(_MARK), []
            else:
                is_made = set(made).__contains__
                outside = dict.fromkeys(x for x in read if not isinstance(x, core.Literal) and not is_made(x))
                fixed, reads = [x for x in outside if x in constants], [x for x in outside if x not in constants]
                writes, own_name = [x for x in made if x in needed], name
                own = jaxpr.replace(constvars=fixed, invars=reads, outvars=writes, eqns=equations)
                piece = core.ClosedJaxpr(own, [constants[x] for x in fixed])
            frees = [x for x in dict.fromkeys(reads) if x not in needed]
            donatable = [x for x in frees if x not in borrowed and reads.count(x) == 1]
            donated = tuple(1 + reads.index(x) for x in _matching(donatable, writes))
            steps.append(Step(_program(piece, own_name, donated), reads, writes, frees, piece))
            needed.update(reads)
    return Schedule(steps[::-1], constants, list(jaxpr.invars), results, None)


def _is_stage(equation: Any) -> bool:
    return str(equation.params.get("name")).startswith(_MARK)


def _only_needed(backwards: Sequence[Any], needed: set[Any]) -> list[Any]:
    """The equations that lead to a needed variable or have an effect, in order."""
    kept, wanted = [], set(needed)
    for equation in backwards:
        if equation.effects or not wanted.isdisjoint(equation.outvars):
            kept.append(equation)
            wanted.update(x for x in equation.invars if not isinstance(x, core.Literal))
    return kept[::-1]


def _matching(inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    """The inputs whose memory an output can take over."""
    free, matched = [x.aval for x in outputs], []
    for x in inputs:
        if x.aval in free:
            free.remove(x.aval)
            matched.append(x)
    return matched


@functools.lru_cache(2048)
def _program(piece: Any, name: str, donated: tuple[int, ...]) -> Any:
    run = core.jaxpr_as_fun(piece)
    return jax.jit(named_as(name, lambda _, *values: run(*values)), static_argnums=0, donate_argnums=donated)


def named_as(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A program has its function's name in a profile."""

    def named(*arguments: Any) -> Any:
        return function(*arguments)

    named.__name__ = named.__qualname__ = name
    return named
