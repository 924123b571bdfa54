"""t0x, through its scorer and its trainer."""

import contextlib
import functools
import itertools
import time

import jax

import t0x
from benchmarks.workloads import training_settings
from t0x.scoring.decoding_settings import DecodingSettings
from t0x.training.pipeline.loader import Loader
from t0x.training.step import Trainer


class T0x:
    def __init__(self, name, dtype):
        t0x.keep_freed_memory()  # As the commands do.
        self.name, self.dtype, self.compile_seconds = name, dtype, 0.0

    @functools.cached_property
    def scorer(self):
        return t0x.Scorer(t0x.load_model(self.name, dtype=self.dtype), self.dtype)

    @property
    def peak_device_bytes(self):
        return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")

    def score(self, requests):
        scores = self.scorer.score(requests)
        self.compile_seconds += self.scorer.timing.compile_seconds
        return [[score.log_likelihood for score in row] for row in scores]

    def generate(self, starts, eos, decoding):
        rows = self.scorer.decode(starts, lambda tokens: tokens[-1] == eos, DecodingSettings(**decoding).decoder())
        self.compile_seconds += self.scorer.timing.compile_seconds
        return [output.tokens for row in rows for output in row]

    def train(self, examples, macros):
        settings = training_settings(macros | {"dtype": self.dtype})
        if "trainer" not in vars(self):
            self.model = t0x.load_model(self.name)
            self.trainer = Trainer(self.model, settings)
        tokens, wanted = 0, sum(len(part) for example in examples for part in example)
        with contextlib.closing(Loader([_Replay(examples)], self.model, settings)) as loader:
            for step in itertools.count(1):
                batch, started = loader.next_batch(), time.perf_counter()
                self.trainer.compile(batch.microbatches)
                self.compile_seconds += time.perf_counter() - started
                self.trainer.step(batch.microbatches, step, settings.learning_rate)
                if (tokens := tokens + batch.totals["tokens"]) > 0.95 * wanted:
                    return tokens


class _Replay(list):
    def __iter__(self):
        return itertools.cycle(self.copy())

    def get_state(self):
        return None
