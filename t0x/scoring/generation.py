"""The decoding loop: one step after another, for each pool of rows."""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from t0x.ops.batch import START_TOKEN
from t0x.scoring.decoding.base import Continuation, Decoding, Generated, IsFinished
from t0x.scoring.pool import Candidates, Pool, Row
from t0x.scoring.pool_shape import Shape
from t0x.scoring.steps import Runner

_FEWEST_SHARED_OUT = 32  # Branches. With fewer, a step is bound by reading the weights, which each pool would do.


def generate(
    runner: Runner,
    decoding: Decoding,
    requests: Sequence[Continuation],
    is_finished: IsFinished,
    on_progress: Callable[[float], Any],
) -> list[list[Generated]]:
    requests = requests if decoding.is_random else [request._replace(key=None) for request in requests]
    searches = {request: decoding.searches(request, is_finished) for request in requests}
    has_encoder, layout = runner.network.has_encoder, runner.network.compute.layout
    rows = [
        Row(context, (START_TOKEN,), limit, search) if has_encoder else Row((), context, limit, search)
        for (context, limit, _), own in searches.items()
        for search in own
    ]
    # Longest first, so that the rows in a pool are alike in length.
    rows.sort(key=lambda row: -len(row.encoded) - len(row.prefix))
    # On a CPU, each of two pools fills the cores that the other's small operations leave idle.
    is_one_cpu = layout.platform == "cpu" and layout.mesh is None
    count = min(len(rows), 1 + (is_one_cpu and len(rows) * decoding.branches >= _FEWEST_SHARED_OUT))
    pools = [Pool(runner, decoding, rows[number::count], count) for number in range(count)]
    with ThreadPoolExecutor(2) as threads:
        plans = {pool: pool.plan() for pool in pools}

        def start(pool: Pool) -> tuple[Pool, Callable[[], Candidates]]:
            step = functools.partial(pool.step, Shape(*map(max, zip(*plans.values(), strict=True))))  # Shared programs.
            return pool, threads.submit(step).result if count > 1 else step

        running = deque(map(start, pools))
        while running:  # One pool computes while the host advances the other.
            pool, candidates = running.popleft()
            pool.advance(*candidates())  # In this thread, since it runs the caller's code.
            del plans[pool]
            if pool.unfinished:
                plans[pool] = pool.plan()
                running.append(start(pool))
            on_progress(1 - sum(pool.unfinished for pool in pools) / len(rows))
    return [decoding.ordered([one for search in searches[request] for one in search.outputs]) for request in requests]
