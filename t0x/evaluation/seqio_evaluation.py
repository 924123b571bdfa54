"""A user's SeqIO tasks under `seqio.Evaluator`, which reads the examples and calls postprocessors and metrics."""

import dataclasses
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import seqio

import t0x
from t0x.errors import T0xError, first_line
from t0x.evaluation.aggregation import summarize
from t0x.evaluation.cache import OutputCache
from t0x.evaluation.predictions import Predictions
from t0x.evaluation.results import Results
from t0x.evaluation.seqio_examples import (
    FEATURES,
    SeqioExample,
    as_example,
    find_provider,
    given_lengths,
    needs_lengths,
    reading,
    require_models_vocabulary,
    subtasks,
)
from t0x.evaluation.seqio_names import SEQIO, NothingToEvaluateError
from t0x.evaluation.seqio_outputs import TaskOutputs
from t0x.evaluation.seqio_results import Logged, predictions_of, task_result
from t0x.evaluation.settings import EvalSettings
from t0x.models.model import Model
from t0x.scoring.decoding_settings import DECODING_SETTINGS
from t0x.scoring.scorer import Scorer, Timing

Output = seqio.metrics.ModelOutputType

_FOR_TEMPLATES = """method metrics unlabelled cloze normalization shots fixed_shots shot_split label_words corruption
strong_shuffle ppa max_orders rouge_stemming data templates labels own_datasets""".split()


class _Lengths:
    """In place of a feature converter. The scorer lays out its own batches, and needs only the lengths."""

    TASK_FEATURES: Mapping[str, Any] = {}
    pack = False

    def __call__(self, dataset: Any, lengths: Mapping[str, int]) -> Any:
        self.found = {name: int(lengths[name]) for name in FEATURES}
        return dataset.map(lambda example: {name: example[name] for name in FEATURES})


class _Provider:
    """One task or mixture, with its examples read once for any number of models."""

    def __init__(self, provider: Any, split: str, settings: EvalSettings) -> None:
        self.provider, self.split, self._settings, lengths = provider, split, settings, _Lengths()
        self.tasks = seqio.evaluation.get_valid_eval_tasks(subtasks(provider), split)
        self._logged: dict[str, Logged] = {}
        is_sized = any(map(needs_lengths, self.tasks))
        with reading(settings, provider.name):
            self._evaluator = seqio.Evaluator(
                provider.name, lengths, split, settings.use_cached_tasks, settings.seqio_seed,
                settings.task_feature_lengths.model_dump() if is_sized else given_lengths(settings) or None,
                num_examples=settings.limit or settings.sample, shuffle=bool(settings.sample),
                logger_cls=[lambda output_dir: self._log], log_dir="unused", async_compute_metrics=False,
            )  # fmt: skip
            self.examples = {task.name: self._read(task) for task in self.tasks}
        self.lengths = lengths.found
        self.limit = settings.max_tokens or self.lengths["targets"]

    def _read(self, task: Any) -> list[SeqioExample]:
        if any(metric.model_output_type == Output.SCORE_WITH_INTERMEDIATES for metric in task.metric_objs):
            raise T0xError(f"A metric of {task.name} asks for a model's intermediates, which t0x does not give.")
        dataset = self._evaluator.cached_task_datasets[task.name]
        if not (examples := [as_example(task, own, self._settings) for own in dataset.as_numpy_iterator()]):
            raise T0xError(f"{task.name} has no example in its split {self.split!r}.")
        if {"idx", "is_correct"} <= examples[0].fields.keys() and isinstance(examples[0].fields["idx"], list):
            self._require_whole_rows(task, examples)
        return examples

    def _require_whole_rows(self, task: Any, examples: Sequence[SeqioExample]) -> None:
        """In rank classification an example is one choice, and a row that lacks its right one would count as wrong."""
        settings, cause = self._settings, f"Each example of {task.name} is one choice of a row"
        if settings.sample:
            raise T0xError(f"{cause}, and a sample would part them. Give a limit in its place, or neither.")
        if len(examples) == settings.limit:
            lengths = settings.task_feature_lengths.model_dump()
            whole = task.get_dataset(lengths, self.split, settings.use_cached_tasks, False, seed=settings.seqio_seed)
            rows = (example["idx"][0] for example in whole.skip(len(examples)).as_numpy_iterator())
            if rest := len(list(itertools.takewhile(lambda row: row == examples[-1].fields["idx"][0], rows))):
                raise T0xError(f"{cause}, and the limit parts a row's choices. {len(examples) + rest} would not.")

    def check(self, model: Model) -> None:
        require_models_vocabulary(self.provider, model)
        size, room = model.config.vocab_size, model.max_positions
        for task in self.tasks:
            generates = any(metric.model_output_type != Output.SCORE for metric in task.metric_objs)
            for row, (_, inputs, targets, _) in enumerate(self.examples[task.name]):
                if not inputs:
                    raise T0xError(f"Example {row} of {task.name} has no input tokens.")
                if not 0 <= min(inputs + targets) <= max(inputs + targets) < size:
                    raise T0xError(f"{task.name} gave a token outside the model's vocabulary of {size:,}.")
                if room and len(inputs) + max(len(targets), self.limit * generates) > room + 1:
                    raise T0xError(
                        f"Example {row} of {task.name} does not fit the {room:,} positions of {model.name}. Lower "
                        "TASK_FEATURE_LENGTHS."
                    )

    def evaluate(self, scorer: Scorer, cache: OutputCache) -> Iterator[tuple[TaskOutputs, Logged]]:
        outputs = {  # By the dataset, which is all that SeqIO passes to a model.
            id(self._evaluator.cached_model_datasets[task.name]): TaskOutputs(
                task, self.examples[task.name], self.limit, self._settings, scorer, cache
            )
            for task in self.tasks
        }
        try:
            self._evaluator.evaluate(
                compute_metrics=True,
                step=scorer.model.step,
                score_fn=lambda dataset: outputs[id(dataset)].indexed_scores(),
                predict_fn=lambda dataset: outputs[id(dataset)].indexed_tokens(),
                predict_with_aux_fn=lambda dataset: outputs[id(dataset)].indexed_tokens_and_scores(),
            )
        except ValueError as error:
            if not (failed := [task.name for task in self.tasks if f"evaluate task {task.name}:" in str(error)]):
                raise
            cause = f"{type(error.__cause__).__name__}: {first_line(error.__cause__ or error)}"
            raise T0xError(f"A postprocessor or metric of {failed[0]} failed with {cause}") from error
        return ((own, self._logged.pop(own.task.name)) for own in outputs.values())

    def _log(self, task_name: str, metrics: Any, targets: Any, inferences: Any, **_: Any) -> None:
        self._logged[task_name] = Logged(metrics, targets, inferences)


class SeqioEvaluation:
    """As under T5X, a mixture goes on without the tasks that lack the split or have no metric."""

    def __init__(self, settings: EvalSettings, names: Sequence[str]) -> None:
        for name in settings.given(_FOR_TEMPLATES):
            raise T0xError(f"--{name} is for tasks with templates. A SeqIO task has its own examples and metrics.")
        if settings.stop:
            raise T0xError("--stop is for tasks with templates. A SeqIO task cuts its texts in its postprocessor.")
        self.settings, self._providers = settings, list[_Provider]()
        self._missing, self._unmeasured, seen = list[str](), list[str](), set[str]()
        for name in dict.fromkeys(names):
            provider = find_provider(settings, name)
            split = (settings.split.get(name) if isinstance(settings.split, dict) else settings.split) or "validation"
            tasks = subtasks(provider)
            for repeated in seen.intersection(task.name for task in tasks):
                raise T0xError(f"{repeated} is named twice, the second time by {name}.")
            seen.update(task.name for task in tasks)
            self._unmeasured += [task.name for task in tasks if not task.metric_objs]
            self._missing += [f"{t.name} {split}" for t in tasks if t.metric_objs and split not in t.splits]
            if seqio.evaluation.get_valid_eval_tasks(tasks, split):
                self._providers.append(_Provider(provider, split, settings))
        for name in settings.split.keys() - set(names) if isinstance(settings.split, dict) else ():
            raise T0xError(f"SPLIT names {name}, which is not among {', '.join(names)}.")
        if not self._providers:
            raise NothingToEvaluateError(" ".join(["No SeqIO task can be evaluated.", *self._left_out()]))
        self.fingerprint = self._fingerprint()

    def _fingerprint(self) -> str:
        checksum = hashlib.sha256()
        for example in (e for one in self._providers for examples in one.examples.values() for e in examples):
            checksum.update(ascii(example).encode())
        return checksum.hexdigest()[:16]

    def _left_out(self) -> Iterator[str]:
        if self._missing:
            yield f"Left out for missing data: {', '.join(self._missing)}."
        if self._unmeasured:
            yield f"Left out, as they have no metric: {', '.join(self._unmeasured)}."

    def _trained_on(self, model: Model) -> Iterator[str]:
        """t0x knows the dataset only of a task that `seqio_tasks` registered."""
        for task in (task for provider in self._providers for task in provider.tasks):
            if (own := getattr(task.source, "task", None)) and own.dataset.name in model.trained_on:
                yield task.name

    def check(self, model: Model | None) -> None:
        if model is not None:
            for provider in self._providers:
                provider.check(model)

    def recorded(self, model: Model, dtype: str) -> dict[str, Any]:
        settings, features = self.settings, [one.provider.output_features["inputs"] for one in self._providers]
        return settings.recorded() | {
            "method": SEQIO,
            "task_feature_lengths": {name: max(one.lengths[name] for one in self._providers) for name in FEATURES},
            "input_eos": any(own.add_eos for own in features) if settings.input_eos is None else settings.input_eos,
            "chat_template": False,
            "dtype": dtype,
            "step": model.step,
            "t0x_version": t0x.__version__,
        }

    def run(self, scorer: Scorer, cache: OutputCache | None = None) -> Results:
        seconds, predictions = Counter(dataclasses.asdict(Timing())), Predictions()
        tasks, warnings, has_generated = [], list(self._left_out()), False
        for provider in self._providers:
            for outputs, logged in provider.evaluate(scorer, cache or OutputCache()):
                counts: Counter[str] = Counter()
                for own in predictions_of(outputs, logged, provider.split):
                    predictions.extend([own])
                    counts.update(scored=1, truncated=int(own.truncated), unfinished=int(bool(own.unfinished)))
                task, notes = task_result(outputs.task.name, provider.split, logged, counts)
                tasks.append(task)
                warnings += notes
                has_generated |= outputs.has("generated")
                seconds.update(outputs.inference.seconds)
        if unfinished := sum(task.unfinished for task in tasks):
            warnings.append(f"{unfinished:,} answers reached their limit, which --max_tokens sets, before they ended.")
        # T5X's files always name its rule.
        if not has_generated and (unused := self.settings.given(sorted(DECODING_SETTINGS - {"beam_rule"}))):
            warnings.append(f"These tasks' metrics read only scores, so {' and '.join(unused)} changed nothing.")
        trained_on = list(self._trained_on(scorer.model))
        warnings += [
            f"* The dataset of {name} was in the training mixture: it is not zero-shot." for name in trained_on
        ]
        return Results(
            self.recorded(scorer.model, scorer.dtype), tasks, summarize(tasks, trained_on), self._missing,
            warnings, dict(seconds), predictions, {"tasks": self.fingerprint},
        )  # fmt: skip
