"""A user's SeqIO tasks, found by name and read as tokens. Importing this imports TensorFlow."""

import contextlib
import dataclasses
import importlib
import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import seqio
import tensorflow as tf

from t0x.errors import T0xError, first_line, unknown_name
from t0x.evaluation.seqio_names import CATALOG_VARIABLES, catalog_variables, modules_of
from t0x.models.model import Model
from t0x.runtime.paths import working_directory_importable
from t0x.runtime.quiet import restored, start_tensorflow
from t0x.settings import Settings
from t0x.tokens.tokenizer import AnyVocabulary
from t0x.tokens.vocabulary import Tokens, Vocabulary

FEATURES = ("inputs", "targets")

_PROBE = "Do the task and the model split this sentence alike? 1,234"


class SeqioExample(NamedTuple):
    task: str
    inputs: Tokens
    targets: Tokens  # Empty if the task has none.
    fields: dict[str, Any]  # Its other features, as JSON.


def registered(settings: Settings, name: str) -> Any:
    """Imports the settings' modules, which may be in the working directory, and gives that task or mixture, or None."""
    start_tensorflow()
    if settings.tfds_data_dir:
        seqio.set_tfds_data_dir_override(os.path.expanduser(settings.tfds_data_dir))
    seqio.add_global_cache_dirs([os.path.expanduser(folder) for folder in settings.seqio_cache_dirs])
    for module in modules_of(settings):
        try:
            with working_directory_importable():
                importlib.import_module(module)
        except ImportError as error:
            raise T0xError(f"Cannot import MIXTURE_OR_TASK_MODULE {module!r}: {error}") from error
    return seqio.get_mixture_or_task(name) if name in _names() else None


def _names() -> list[str]:
    return [*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]


def find_provider(settings: Settings, name: str, features: tuple[str, ...] = FEATURES) -> Any:
    if (provider := registered(settings, name)) is None:
        raise unknown_name("SeqIO task or mixture", name, _names())
    if settings.chat_template:
        raise T0xError("CHAT_TEMPLATE is for tasks that t0x tokenizes, and a SeqIO task tokenizes its own text.")
    with pipeline_errors(name):
        tasks, own = subtasks(provider), provider.output_features
    if not all(feature in own and own[feature].rank == 1 for feature in features):
        raise T0xError(f"{name} needs {' and '.join(features)} as features of rank 1; it has {list(own)}.")
    for task in tasks:
        if task.requires_caching and not settings.use_cached_tasks:
            raise T0xError(f"{task.name} can only be read from its cache. Set USE_CACHED_TASKS and SEQIO_CACHE_DIRS.")
        if settings.use_cached_tasks and task.supports_caching and not task.cache_dir:
            raise T0xError(
                f"USE_CACHED_TASKS is set, and {task.name} has no finished cache in SEQIO_CACHE_DIRS, which are "
                f"{seqio.utils.get_global_cache_dirs()}."
            )
    return provider


def subtasks(provider: Any) -> list[Any]:
    return list(seqio.get_subtasks(provider))


def has_split(task: Any, split: str) -> bool:
    """TFDS also takes a slice, as in `train[:90%]`."""
    return split in task.splits or split.partition("[")[0] in task.splits


def needs_lengths(task: Any) -> bool:
    """Whether a preprocessor makes its examples to measure, as span corruption does."""
    parameters = (inspect.signature(step).parameters.get("sequence_length") for step in task.preprocessors)
    return any(parameter and parameter.default is parameter.empty for parameter in parameters)


def given_lengths(settings: Settings) -> dict[str, int]:
    """Where a length is not named, SeqIO cuts nothing."""
    return settings.task_feature_lengths.model_dump(exclude_unset=True)


def provider_vocabulary(provider: Any, model_vocabulary: AnyVocabulary | None) -> AnyVocabulary | None:
    """The model's vocabulary, after checking that the task shares it; or the task's, if the model has none."""
    for feature in (feature for feature in reversed(FEATURES) if feature in provider.output_features):
        own = provider.output_features[feature].vocabulary
        if not isinstance(own, seqio.SentencePieceVocabulary):
            continue
        if model_vocabulary is None:
            return Vocabulary(own.sp_model)
        if tuple(own.encode(_PROBE)) != model_vocabulary.encode(_PROBE):
            raise T0xError(f"{provider.name} tokenizes its {feature} with a vocabulary that is not the model's.")
    return model_vocabulary


def require_models_vocabulary(provider: Any, model: Model) -> None:
    """To ask a model. Unlike training, which can teach it other tokens, this checks every kind that reads text."""
    provider_vocabulary(provider, model.vocabulary)
    for name, feature in provider.output_features.items():
        own, ours = feature.vocabulary, model.vocabulary
        is_checked = name in FEATURES and not isinstance(own, seqio.PassThroughVocabulary)
        if ours and is_checked and tuple(own.encode(_PROBE)) not in (ours.encode(_PROBE), ours.encode_bare(_PROBE)):
            raise T0xError(f"{provider.name} tokenizes its {name} with a vocabulary that is not the model's.")


def with_input_eos(tokens: Tokens, feature: Any, input_eos: bool | None, length: int | None) -> Tokens:
    """INPUT_EOS, if it is set, overrides the feature's own `add_eos`."""
    if input_eos in (None, feature.add_eos):
        return tokens
    eos = feature.vocabulary.eos_id
    tokens = tokens[:-1] if tokens[-1:] == (eos,) else tokens
    return (*tokens[: length and length - 1], eos) if input_eos and tokens else tokens


@contextlib.contextmanager
def pipeline_errors(name: str) -> Iterator[None]:
    """SeqIO and TensorFlow say what is wrong with a task by these."""
    try:
        yield
    except tf.errors.OpError as error:
        raise T0xError(f"The pipeline of {name} failed: {first_line(Exception(error.message))}") from error
    except (ValueError, AssertionError, KeyError, TypeError) as error:
        lines = str(error).strip().splitlines()
        is_traced = bool(lines) and lines[0].startswith("in user code")  # Then the cause ends a traceback.
        cause = lines[-1].strip() if is_traced else f"{type(error).__name__}: {first_line(error)}"
        raise T0xError(f"The pipeline of {name} failed: {cause}") from error


@contextlib.contextmanager
def reading(settings: Settings, name: str) -> Iterator[None]:
    with restored(*CATALOG_VARIABLES), pipeline_errors(name):
        os.environ.update(catalog_variables(settings))
        yield


def as_example(task: Any, features: Mapping[str, Any], settings: Settings) -> SeqioExample:
    inputs, targets = (tuple(features[name].tolist()) if name in features else () for name in FEATURES)
    length = given_lengths(settings).get("inputs")
    inputs = with_input_eos(inputs, task.output_features["inputs"], settings.input_eos, length)
    fields = {name: as_json(value) for name, value in features.items() if name not in task.output_features}
    return SeqioExample(task.name, inputs, targets, fields)


def text_of(task: Any, example: SeqioExample, feature: str) -> str:
    """As it was before it was tokenized, if the task keeps that."""
    if isinstance(text := example.fields.get(f"{feature}_pretokenized"), str):
        return text
    return str(task.output_features[feature].vocabulary.decode(list(getattr(example, feature))))


def as_json(value: Any) -> Any:
    """Of what a pipeline or a postprocessor gives."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(as_json(key)): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return as_json(vars(value))
    if isinstance(value, tf.RaggedTensor):
        return as_json(value.to_list())
    return as_json(np.asarray(value).tolist()) if hasattr(value, "__array__") else str(value)


def read_examples(
    settings: Settings, model: Model, name: str, split: str, limit: int | None = None
) -> Iterator[SeqioExample]:
    """One pass over each task that has the split, in order. `limit` is for each. `model` needs no weights."""
    provider = find_provider(settings, name, features=("inputs",))
    require_models_vocabulary(provider, model)
    if not (tasks := [task for task in subtasks(provider) if has_split(task, split)]):
        splits = dict.fromkeys(own for task in subtasks(provider) for own in task.splits)
        raise T0xError(f"{name} has no split {split!r}. It has {', '.join(splits)}.")
    for task in tasks:
        lengths = settings.task_feature_lengths.model_dump() if needs_lengths(task) else given_lengths(settings)
        with reading(settings, task.name):
            dataset = task.get_dataset(
                lengths or None, split, settings.use_cached_tasks, shuffle=False, seed=settings.seqio_seed
            )
            for features in dataset.take(limit or -1).as_numpy_iterator():
                yield as_example(task, features, settings)
