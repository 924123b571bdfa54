"""Each step's batch, of which a host prepares only its own rows, one step ahead."""

import itertools
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax

from t0x.models.model import Model
from t0x.runtime import hosts
from t0x.training.microbatch import Microbatch
from t0x.training.pipeline import batches
from t0x.training.pipeline.examples import ExampleStream
from t0x.training.pipeline.flops import training_flops
from t0x.training.pipeline.packing import Packer, RowShape
from t0x.training.settings import TrainSettings
from t0x.training.strategy import choose_strategy


class TrainingBatch(NamedTuple):
    microbatches: list[Microbatch]  # With this host's rows.
    totals: Counter[str]  # Over all hosts: examples, tokens, target_tokens, filled, flops and others.


def row_shape(model: Model, settings: TrainSettings) -> RowShape:
    return RowShape(settings.task_feature_lengths, joined=not model.family.has_encoder)


class Loader:
    """The streams fill equal runs of the batch's rows, in order, and so do the groups of hosts."""

    def __init__(self, streams: Sequence[ExampleStream], model: Model, settings: TrainSettings) -> None:
        self._settings, self._network, self.shape = settings, model.network(), row_shape(model, settings)
        groups = model.layout.host_groups()
        self._speakers = [group[0] for group in groups]
        self._microbatch_rows = choose_strategy(model, settings).microbatch_size // len(groups)
        self._count, self._per_stream = settings.batch_size // len(groups), settings.batch_size // len(streams)
        self._first = self._count * next(number for number, group in enumerate(groups) if jax.process_index() in group)
        needed = range(self._first // self._per_stream, (self._first + self._count - 1) // self._per_stream + 1)
        self._packers = {number: Packer(streams[number], self.shape, pack=settings.pack) for number in needed}
        self._states: list[tuple[int, Any]] = []
        self._pool = ThreadPoolExecutor(1)
        self._upcoming: Future[Any] | None = None

    def next_batch(self) -> TrainingBatch:
        laid_out, exchange, self._states = (self._upcoming or self._start()).result()
        self._upcoming = self._start()
        # All hosts must run the same programs, so they agree on the number and shapes of the microbatches.
        reports = exchange.collect()
        by_row = itertools.zip_longest(*(report[0] for report in reports), fillvalue=(0, 0))
        sizes = [batches.Size(*map(max, zip(*row, strict=True))) for row in by_row]
        totals = sum((Counter(reports[host][1]) for host in self._speakers), Counter())
        microbatches = batches.split(laid_out, self._microbatch_rows, sizes, self.shape, self._settings, totals)
        return TrainingBatch(microbatches, totals)

    def _start(self) -> Future[Any]:
        return self._pool.submit(self._prepare, hosts.Exchange())

    def _prepare(self, exchange: hosts.Exchange) -> tuple[Microbatch, hosts.Exchange, list[tuple[int, Any]]]:
        drawn = [packer.next_row() for packer in self._packers.values() for _ in range(self._per_stream)]
        rows = drawn[self._first % self._per_stream :][: self._count]
        examples = [example for row in rows for example in row]
        totals = {
            **batches.count(examples),
            **batches.count_by_group(rows, self._first, self._settings),
            "tokens": sum(example.token_count for example in examples),
            "filled": sum(self.shape.sizes(example)[0] for example in examples),
            "flops": training_flops(self._network, examples),
        }
        states = [(number, packer.get_state()) for number, packer in self._packers.items()]
        laid_out = batches.lay_out(rows, self._first, self.shape, self._settings)
        exchange.post([batches.row_sizes(laid_out), totals])
        return laid_out, exchange, states

    def get_state(self) -> list[Any]:
        """Of every stream, after the latest batch that was handed out."""
        states = dict(itertools.chain.from_iterable(hosts.gather(self._states)))
        return [states[number] for number in range(len(states))]

    def set_state(self, states: Sequence[Any]) -> None:
        for number, packer in self._packers.items():
            packer.set_state(states[number])

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
