"""t0x, through its scorer."""

import functools

import jax

import t0x
from t0x.scoring.decoding_settings import DecodingSettings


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
