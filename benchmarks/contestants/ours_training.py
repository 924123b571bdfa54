"""t0x, through its trainer."""

import contextlib
import itertools
import time

from benchmarks.contestants import ours
from benchmarks.training_workloads import training_settings
from t0x.checkpoints.loading import layout_of
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.loader import Loader
from t0x.training.start import initial_model
from t0x.training.step import Trainer


class T0x(ours.T0x):
    def train(self, examples, macros):
        settings = training_settings(macros | {"dtype": self.dtype, "initial_checkpoint_path": self.name})
        examples = [*itertools.starmap(Example, examples)]
        if "trainer" not in vars(self):
            self.model = initial_model(settings, layout_of(settings))
            self.trainer = Trainer(self.model, settings)
        tokens, wanted = 0, sum(example.token_count for example in examples)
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
