"""Rows to tokens, at the rates of T0's mixture. promptsource takes its turn if it can be imported."""

import importlib.util
import itertools
import random
import tempfile
import time

from benchmarks.cases import CASES
from benchmarks.training_workloads import link_training_data, training_settings
from t0x.checkpoints.loading import read_model
from t0x.tasks.source import Source
from t0x.training.pipeline.feed import open_feed

PEER_SHARE = 10


def rates(data_dir, count):
    case = CASES["training"]
    settings = training_settings(case.settings)
    model = read_model(case.model, settings, None)
    with tempfile.TemporaryDirectory() as folder:
        link_training_data(data_dir, folder)
        feed = open_feed(settings, Source(folder))
    found = {"t0x": _rate(iter(feed.streams(model)[0]), count)}
    if importlib.util.find_spec("promptsource"):
        found["promptsource"] = _rate(_promptsource(feed.parts, model.vocabulary), count // PEER_SHARE)
    return found


def _rate(examples, count):
    next(examples)
    started = time.perf_counter()
    return sum(1 for _ in itertools.islice(examples, count)) / (time.perf_counter() - started)


def _promptsource(parts, vocabulary):
    from promptsource.templates import Template

    generator, weights = random.Random(0), [part.task.dataset.train_size for part in parts]
    while True:
        [part] = generator.choices(parts, weights)
        own, row = part.task.template, part.rows.read(generator.randrange(part.rows.count))
        texts = Template(own.name, own.jinja, "", answer_choices=own.answer_choices).apply(dict(row))
        if len(texts) == 2:
            yield list(map(vocabulary.encode, texts))
