"""The examples that every contestant trains on, and the arithmetic that they need."""

import tempfile
from pathlib import Path

from benchmarks.cases import Work
from t0x.checkpoints.loading import read_model
from t0x.config.resolving import resolve
from t0x.tasks.catalog import Role, datasets_with
from t0x.tasks.source import Source
from t0x.training.pipeline.feed import open_feed
from t0x.training.pipeline.flops import training_flops
from t0x.training.pipeline.packing import Packer, RowShape
from t0x.training.settings import TrainSettings


def training_settings(macros):
    own = {name: value for name, value in macros.items() if name != "gin"}
    return resolve(TrainSettings, [macros["gin"]], overrides=own | {"model_dir": "", "skip_missing": True})


def for_training(name, data_dir, macros):
    """The examples of the run's first steps."""
    settings = training_settings(macros)
    model = read_model(name, settings, None)
    with tempfile.TemporaryDirectory() as folder:
        link_training_data(data_dir, folder)
        stream = open_feed(settings, Source(folder)).streams(model)[0]
        packer = Packer(stream, RowShape(settings.task_feature_lengths), pack=settings.pack)
        examples = [example for _ in range(settings.train_steps * settings.batch_size) for example in packer.next_row()]
    return training_work(model.network(), examples, macros)


def training_work(network, examples, macros):
    tokens = sum(len(part) for example in examples for part in example)
    return Work((examples, macros), tokens, training_flops(network, examples))


def link_training_data(data_dir, target):
    """T0's training sets that are at hand, except trec. Where one has no train split, another stands in for it."""
    for dataset in datasets_with(Role.T0):
        files = [Path(data_dir, dataset.name, f"{split}.jsonl.gz") for split in ("train", "validation", "test")]
        if dataset.name != "trec" and (found := [file for file in files if file.exists()]):
            Path(target, dataset.name).mkdir(parents=True)
            Path(target, dataset.name, "train.jsonl.gz").symlink_to(found[0].resolve())
