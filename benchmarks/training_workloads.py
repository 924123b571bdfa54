"""The examples that every contestant trains on, and the arithmetic that they need."""

import dataclasses
import math
import tempfile
from pathlib import Path

import optax

import t0x
from benchmarks.cases import Work
from t0x.checkpoints.loading import read_model
from t0x.config.resolving import resolve
from t0x.tasks.catalog import Role, datasets_with
from t0x.tasks.source import Source
from t0x.training.pipeline.feed import open_feed
from t0x.training.pipeline.flops import training_flops
from t0x.training.pipeline.loader import row_shape
from t0x.training.pipeline.packing import Packer
from t0x.training.settings import TrainSettings


def training_settings(macros):
    own = {name: value for name, value in macros.items() if name != "gin"}
    own |= {
        name: getattr(module, own[name]) for name, module in (("optimizer", optax), ("adapter", t0x)) if name in own
    }
    return resolve(TrainSettings, [macros["gin"]], overrides=own | {"model_dir": "", "skip_missing": True})


def for_training(name, data_dir, macros):
    """The examples of the run's first steps."""
    settings = training_settings(macros)
    model = read_model(name, settings, None)
    with tempfile.TemporaryDirectory() as folder:
        link_training_data(data_dir, folder)
        stream = open_feed(settings, Source(folder)).streams(model)[0]
        packer = Packer(stream, row_shape(model, settings), pack=settings.pack)
        examples = [example for _ in range(settings.train_steps * settings.batch_size) for example in packer.next_row()]
    return training_work(dataclasses.replace(model, adapter=settings.adapter).network(), examples, macros)


def training_work(network, examples, macros):
    """As plain tuples, so that a peer need not import t0x."""
    tokens = sum(example.token_count for example in examples)
    settings = training_settings(macros)
    rows = sum(len(example.inputs) for example in examples) / settings.task_feature_lengths.inputs
    macros = {"train_steps": math.ceil(rows / settings.batch_size)} | macros
    return Work(([*map(tuple, examples)], macros), tokens, training_flops(network, examples))


def link_training_data(data_dir, target):
    """T0's training sets that are at hand, except trec. Where one has no train split, another stands in for it."""
    for dataset in datasets_with(Role.T0):
        files = [Path(data_dir, dataset.name, f"{split}.jsonl.gz") for split in ("train", "validation", "test")]
        if dataset.name != "trec" and (found := [file for file in files if file.exists()]):
            Path(target, dataset.name).mkdir(parents=True)
            Path(target, dataset.name, "train.jsonl.gz").symlink_to(found[0].resolve())
