"""A user's own SeqIO tasks, against `seqio.Evaluator` fed by the slow T5 as T5X would feed it."""

import functools
import json

import flax
import numpy as np
import pytest
import seqio
import tensorflow as tf

import t0x
from t0x.checking import slow_t5
from t0x.evaluation import inference
from t0x.evaluation.seqio_examples import read_examples
from t0x.settings import Settings
from tests import slow_causal
from tests.support import ROOT, SAMPLE, read_lines

OWN = {"mixture_or_task_module": __name__}
ROWS = read_lines(SAMPLE / "sciq/train.jsonl")
SPLITS = {"train": ROWS[:5], "validation": ROWS[5:9], "test": ROWS[9:]}


def overlap(targets, predictions):
    shared = [len(set(target["text"]) & set(text)) for target, text in zip(targets, predictions, strict=True)]
    return {"overlap": np.mean(shared), "mean": seqio.metrics.Scalar(sum(map(len, predictions)))}


def perplexity(targets, scores):
    return {"perplexity": np.exp(-np.mean([score / t["tokens"] for t, score in zip(targets, scores, strict=True)]))}


def confidence(targets, predictions, aux_values):
    return {"confidence": np.mean(aux_values["scores"]), "first": seqio.metrics.Text(predictions[0])}


@flax.struct.dataclass
class TokenSum(seqio.metrics.Metric):
    total: int = 0
    model_output_type: seqio.metrics.ModelOutputType = seqio.metrics.ModelOutputType.PREDICTION

    @classmethod
    def from_model_output(cls, inputs, model_output, features, target_field_name="targets", **_):
        return cls(total=int((model_output * np.arange(1, model_output.shape[-1] + 1)).sum()))

    def compute(self):
        return {"token_sum": self.total}


def shouted(text, example, is_target):
    return {"text": text.upper(), "tokens": len(example["targets"])} if is_target else text.upper()


def accuracy(targets, scores):
    """As a share, so that it would show if t0x took it for its own."""
    return {
        "accuracy": np.take_along_axis(np.reshape(targets, (-1, 3)), scores.reshape(-1, 3).argmax(1)[:, None], 1).mean()
    }


def questions(split, shuffle_files=False, seed=None):
    columns = {"inputs": "question", "targets": "correct_answer"}
    return tf.data.Dataset.from_tensor_slices({k: [row[x] for row in SPLITS[split]] for k, x in columns.items()})


def candidates(split, shuffle_files=False, seed=None):
    names = ["distractor1", "correct_answer", "distractor2"]
    rows = [
        {"inputs": row["question"], "targets": row[name], "idx": [number, place], "is_correct": place == 1}
        for number, row in enumerate(SPLITS[split])
        for place, name in enumerate(names)
    ]
    return tf.data.Dataset.from_tensor_slices({name: [row[name] for row in rows] for name in rows[0]})


@pytest.fixture(scope="module")
def add(tiny_folder):
    vocabulary = seqio.SentencePieceVocabulary(str(tiny_folder / "spiece.model"))
    features = {name: seqio.Feature(vocabulary) for name in ("inputs", "targets")}
    usual = [seqio.preprocessors.tokenize, seqio.CacheDatasetPlaceholder(), seqio.preprocessors.append_eos_after_trim]

    def add(name, rows=questions, splits=tuple(SPLITS), steps=usual, **options):
        return seqio.TaskRegistry.add(name, seqio.FunctionDataSource(rows, splits), features, steps, **options)

    add("own_qa", postprocess_fn=shouted, metric_fns=[overlap, perplexity, confidence], metric_objs=[TokenSum()])
    add(
        "own_rank",
        candidates,
        postprocess_fn=lambda _, example, is_target: example["is_correct"],
        metric_fns=[accuracy],
    )
    add("own_scored", postprocess_fn=shouted, metric_fns=[perplexity])
    add("own_bare")
    add("own_unsplit", splits=["train"], postprocess_fn=shouted, metric_fns=[perplexity])
    seqio.MixtureRegistry.add("own_mix", ["own_qa", "own_rank", "own_bare", "own_unsplit"], default_rate=1)
    return add


@pytest.fixture(scope="module")
def scorer(tiny, add):
    return t0x.Scorer(tiny)


def by_seqio(model, name, split="validation", **options):
    def unpadded(dataset):
        for index, example in dataset.as_numpy_iterator():
            inputs, targets = example["encoder_input_tokens"], example["decoder_target_tokens"]
            yield index, tuple(inputs[inputs > 0].tolist()), targets[targets > 0].tolist(), len(targets)

    @functools.cache
    def greedy(inputs, length):
        tokens = []
        while len(tokens) < length and 1 not in tokens:
            tokens.append(int(slow_t5.log_probabilities(model, inputs, [*tokens, 0])[-1].argmax()))
        return np.pad(tokens, (0, length - len(tokens))), slow_t5.log_likelihood(model, inputs, tokens)

    def predict(dataset):
        return [(index, greedy(inputs, length)[0]) for index, inputs, _, length in unpadded(dataset)]

    evaluator = seqio.Evaluator(name, seqio.EncDecFeatureConverter(pack=False), split, **options)
    metrics, _ = evaluator.evaluate(
        compute_metrics=True,
        score_fn=lambda ds: [(index, slow_t5.log_likelihood(model, *pair)) for index, *pair, _ in unpadded(ds)],
        predict_fn=predict,
        predict_with_aux_fn=lambda ds: (predict(ds), {"scores": [greedy(x, n)[1] for _, x, _, n in unpadded(ds)]}),
    )
    return {
        (task, {"mean": "seqio_mean"}.get(metric, metric)): getattr(value, "value", value)
        for task, own in metrics.result().items()
        for metric, value in own.items()
        if metric != "first"
    }


def figures(results):
    return {(task.task, metric): value for task in results.tasks for metric, value in task.metrics.items()}


CUT = {"inputs": 12, "targets": 5}


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("own_mix", {}, {}),
        ("own_qa", {"task_feature_lengths": CUT, "split": "test"}, {"sequence_length": CUT, "split": "test"}),
        ("own_scored", {"limit": 2}, {"num_examples": 2}),
        ("own_scored", {"sample": 2, "seqio_seed": 3}, {"num_examples": 2, "shuffle": True, "seed": 3}),
    ],
)
def test_metrics_are_those_of_seqios_evaluator(scorer, tiny, name, ours, theirs):
    results = t0x.evaluate(scorer, name, **OWN, **ours)
    assert figures(results) == pytest.approx(by_seqio(tiny, name, **theirs), rel=1e-4)


def test_results_are_saved_shown_and_reported(scorer, tiny_folder, tmp_path, run):
    flags = ["eval", "--model", tiny_folder, "--mixture_or_task_module", __name__, "--output_dir", tmp_path / "out"]
    status, printed, _ = run(*flags, "--tasks", "own_mix")
    results = t0x.load_results(tmp_path / "out")
    assert (status, printed.strip()) == (0, str(results))
    assert [(one.dataset, one.metric) for one in results.datasets] == [
        ("own_qa", "token_sum"),
        ("own_rank", "accuracy"),
    ]
    assert results.missing == ["own_unsplit validation"]
    assert all(text in printed for text in ("no metric: own_bare", "first of own_qa is not one number"))
    assert "percent" not in printed
    assert "average" not in printed  # A sum of tokens and an accuracy have none.
    first, question = results.predictions[0], SPLITS["validation"][0]
    assert (first.input, first.target) == (question["question"], question["correct_answer"])
    assert first.details["prediction"] == first.prediction.upper()
    assert "differs in max_tokens" in run(*flags, "--tasks", "own_mix", "--max_tokens", 2)[2]
    assert "differs in" in run(*flags, "--tasks", "own_scored")[2]

    report = t0x.compare({"a": results, "b": t0x.evaluate(scorer, "own_mix", max_tokens=2, **OWN)})
    assert "percent" not in str(report)
    assert "always choice" not in report.save(tmp_path / "report").read_text()
    differences = report.to_pandas("differences").set_index("dataset")
    assert differences["median difference"]["own_rank"] == 0
    assert differences["median low"].isna().all()  # Results do not hold the code that could resample it.


def test_a_stopped_evaluation_continues(scorer, tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "CALLS_PER_CHUNK", 0.2)
    whole, score, calls = t0x.evaluate(scorer, "own_rank", **OWN), scorer.score, []

    def counted(requests, *others):
        calls.append(len(requests))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return score(requests, *others)

    monkeypatch.setattr(scorer, "score", counted)
    with pytest.raises(KeyboardInterrupt):
        t0x.evaluate(scorer, "own_rank", output_dir=tmp_path, **OWN)
    assert t0x.evaluate(scorer, "own_rank", output_dir=tmp_path, **OWN).predictions == whole.predictions
    assert sum(calls) - calls[2] == 12


def test_all_decodes_come_with_the_best_last(scorer, add):
    seen = []
    add(
        "own_decodes",
        metric_objs=[TokenSum()],
        metric_fns=[lambda targets, predictions: seen.extend(predictions) or {}],
    )
    results = t0x.evaluate(scorer, "own_decodes", beams=3, num_samples=2, return_all_decodes=True, **OWN)
    assert seen == [prediction.details["outputs"][::-1] for prediction in results.predictions]
    seen.clear()
    t0x.evaluate(scorer, "own_decodes", beams=3, num_samples=2, **OWN)
    assert seen == [prediction.prediction for prediction in results.predictions]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("own_q", {}, "Did you mean 'own_qa'"),
        ("own_bare,own_unsplit", {}, "No SeqIO task can be evaluated.*own_unsplit validation.*no metric: own_bare"),
        ("own_qa,sciq", {}, "Evaluate them apart"),
        ("own_qa,own_mix", {}, "own_qa is named twice"),
        ("own_qa", {"shots": 1}, "--shots is for tasks with templates"),
        ("own_qa", {"method": "rank"}, "--method is for tasks with templates"),
        ("own_qa", {"use_cached_tasks": True}, "own_qa has no finished cache"),
        ("own_rank", {"sample": 3}, "a sample would part them"),
        ("own_rank", {"limit": 4}, "6 would not"),
        ("sciq", {"return_all_decodes": True, "data_dir": SAMPLE}, "is for the metrics of SeqIO tasks"),
    ],
)
def test_what_cannot_be_honoured_is_refused(scorer, name, settings, message):
    with pytest.raises(t0x.T0xError, match=message):
        t0x.evaluate(scorer, name, **OWN, **settings)


def test_faults_in_a_users_code_are_named(scorer, tiny_t5, add):
    add("own_failing", metric_fns=[lambda targets, scores: {"x": targets[9]}])
    with pytest.raises(t0x.T0xError, match="metric of own_failing failed with IndexError"):
        t0x.evaluate(scorer, "own_failing", **OWN)
    add("own_broken", steps=[lambda dataset: dataset.map(lambda row: row["absent"])], metric_fns=[perplexity])
    with pytest.raises(t0x.T0xError, match=r"pipeline of own_broken failed: KeyError: 'absent'"):
        t0x.evaluate(scorer, "own_broken", **OWN)
    with pytest.raises(t0x.T0xError, match="not the model's"):
        t0x.evaluate(tiny_t5, "own_qa", **OWN)
    add("own_nan", metric_fns=[lambda targets, scores: {"pearson": np.nan, "rows": len(scores)}])
    results = t0x.evaluate(scorer, "own_nan", **OWN)
    assert (results.tasks[0].metrics, results.tasks[0].not_finite) == ({"seqio_rows": 4}, ["pearson"])


def test_a_decoder_scores_tokens_as_they_are_and_refuses_another_vocabulary(tmp_path):
    folder, rows = (
        slow_causal.write_model("gpt2", tmp_path),
        {"inputs": [[0, 7, 9], [4, 0, 5]], "targets": [[3, 0], [8, 2]]},
    )

    def add(name, dataset, vocabulary, *steps):
        features = dict.fromkeys(rows, seqio.Feature(vocabulary, add_eos=False))
        source = seqio.FunctionDataSource(dataset, ["validation"])
        seqio.TaskRegistry.add(name, source, features, steps, metric_fns=[lambda targets, scores: {"sum": sum(scores)}])

    add(
        "own_ids",
        lambda split, shuffle_files, seed=None: tf.data.Dataset.from_tensor_slices(rows),
        seqio.PassThroughVocabulary(10),
    )
    expected = sum(slow_causal.log_likelihood(folder, *pair) for pair in zip(*rows.values(), strict=True))
    assert t0x.evaluate(folder, "own_ids", **OWN).tasks[0].sum == pytest.approx(expected, rel=1e-4)
    add("own_bytes", questions, seqio.ByteVocabulary(), seqio.preprocessors.tokenize)
    with pytest.raises(t0x.T0xError, match="not the model's"):
        t0x.evaluate(folder, "own_bytes", **OWN)


def test_the_manuals_example_evaluates(tiny_t5, monkeypatch):
    monkeypatch.chdir(ROOT)
    results = t0x.evaluate(tiny_t5, "science_questions", mixture_or_task_module="examples.seqio_task", limit=2)
    assert figures(results) == pytest.approx(by_seqio(tiny_t5, "science_questions", num_examples=2), rel=1e-4)


def test_examples_come_as_tokens(tiny, add):
    first, second = read_examples(Settings(input_eos=False, **OWN), tiny, "own_qa", "test", limit=2)
    assert first.inputs == tiny.vocabulary.encode(SPLITS["test"][0]["question"])
    assert second.targets == (*tiny.vocabulary.encode(SPLITS["test"][1]["correct_answer"]), 1)


def train(folder, directory, **macros):
    usual = {"batch_size": 2, "train_steps": 2, "task_feature_lengths": {"inputs": 64, "targets": 16}, "pack": False}
    return t0x.finetune(model_dir=directory, initial_checkpoint_path=folder, **OWN | usual | macros)


def test_a_run_chooses_its_best_checkpoint_by_a_tasks_metric(tiny_folder, tmp_path, add):
    # The highest perplexity, which is not where the loss would lead.
    summary = train(
        tiny_folder, tmp_path, mixture_or_task_name="own_scored", train_split="test", eval_split="test", train_steps=3,
        learning_rate=0.02, dropout_rate=0, eval_period=1, eval_tasks="own_scored,own_rank",
        best_metric="own_scored/perplexity", best_mode="max", final_eval_tasks="own_scored",
    )  # fmt: skip
    values = [line["own_scored test (perplexity)"] for line in summary.validation]
    assert values == sorted(values, reverse=True)
    assert summary.best_step == summary.results.settings["step"] == 1
    best = t0x.load_model(tmp_path / "best")
    assert values[1] == pytest.approx(by_seqio(best, "own_scored", "test")["own_scored", "perplexity"], rel=1e-4)
    assert figures(summary.results) == pytest.approx(by_seqio(best, "own_scored"), rel=1e-4)
    assert sum(line["examples"] for line in read_lines(tmp_path / "metrics.jsonl")) == 6
    assert "own_rank test" in str(summary)


@pytest.mark.parametrize(
    ("macros", "message"),
    [
        ({"best_metric": "perplexity"}, "Set BEST_MODE"),
        ({"best_metric": "perplexty", "best_mode": "min"}, "Did you mean 'perplexity'"),
        ({"eval_settings": {"mesh": {}}}, "cannot hold mesh"),
        ({"eval_tasks": "own_bare"}, "No SeqIO task can be evaluated"),
        ({"train_split": "dev"}, "have no dev split"),
    ],
)
def test_a_run_refuses_before_its_first_step(tiny_folder, tmp_path, add, macros, message):
    with pytest.raises(t0x.T0xError, match=message):
        train(tiny_folder, tmp_path, **{"mixture_or_task_name": "own_qa", "eval_tasks": "own_scored"} | macros)
    assert not list(tmp_path.glob("checkpoints/*"))


def test_the_validation_loss_may_have_its_own_task_and_size(tiny, tiny_folder, tmp_path, add):
    summary = train(
        tiny_folder, tmp_path, mixture_or_task_name="own_unsplit", train_steps=1, eval_split="test", validation_rows=2,
        validation_settings={"mixture_or_task_name": "own_qa", "shuffle": False},
    )  # fmt: skip
    examples = list(read_examples(Settings(**OWN), tiny, "own_qa", "test", limit=2))
    loss = -sum(slow_t5.log_likelihood(tiny, e.inputs, e.targets) for e in examples) / sum(
        len(e.targets) for e in examples
    )
    assert summary.validation[0]["loss"] == pytest.approx(loss, rel=1e-4)
    assert summary.best_step is None  # Never by a test split, unless BEST_METRIC says so.


def test_a_cached_task_is_read_from_its_cache(scorer, tiny, tiny_folder, tmp_path, add, monkeypatch):
    """The cache, in the files that SeqIO's Beam job writes, has other rows than the source."""
    monkeypatch.setattr(seqio.utils, "_GLOBAL_CACHE_DIRECTORIES", [])
    task = add("own_cached", postprocess_fn=shouted, metric_fns=[perplexity])
    (folder := tmp_path / "cache" / "own_cached").mkdir(parents=True)
    rows = list(task.preprocess_precache(questions("test")).as_numpy_iterator())
    kinds = {name: {"dtype": "int32", "shape": [None]} for name in ("inputs", "targets")}
    for split in ("train", "validation"):
        with tf.io.TFRecordWriter(str(folder / f"{split}.tfrecord-00000-of-00001")) as writer:
            for row in rows:
                writer.write(seqio.utils.dict_to_tfexample(row).SerializeToString())
        (folder / f"info.{split}.json").write_text(json.dumps({"features": kinds, "num_shards": 1}))
        (folder / f"stats.{split}.json").write_text(json.dumps({"examples": len(rows)}))
    (folder / "COMPLETED").touch()
    cached = {"use_cached_tasks": True, "seqio_cache_dirs": tmp_path / "cache"}
    expected = by_seqio(tiny, "own_cached", "test")
    assert figures(t0x.evaluate(scorer, "own_cached", **OWN, **cached)) == pytest.approx(expected, rel=1e-4)
    shared = {"mixture_or_task_name": "own_cached", "shuffle": False, "eval_period": None}
    train(tiny_folder, tmp_path / "cached", **shared, **cached)
    train(tiny_folder, tmp_path / "fresh", **shared, train_split="test")
    first, second = ([x["loss"] for x in read_lines(tmp_path / name / "metrics.jsonl")] for name in ("cached", "fresh"))
    assert first == second


def span_corruption(dataset, sequence_length, output_features):
    """Joins the texts, and cuts them to measure. In each piece, a sentinel replaces a random span of three."""
    sentinel, size = output_features["targets"].vocabulary.vocab_size - 1, sequence_length["inputs"] + 1

    @seqio.map_over_dataset(num_seeds=1)
    def corrupt(tokens, seed):
        start = tf.random.stateless_uniform([], seed, 0, size - 3, tf.int32)
        inputs = tf.concat([tokens[:start], [sentinel], tokens[start + 3 :]], 0)
        return {"inputs": inputs, "targets": tf.concat([[sentinel], tokens[start : start + 3]], 0)}

    return corrupt(dataset.map(lambda row: row["inputs"]).unbatch().batch(size, drop_remainder=True))


def test_span_corruption_trains_on_seqios_examples_and_resumes(tiny, tiny_folder, tmp_path, add, caplog):
    task = add(
        "own_spans", steps=[seqio.preprocessors.tokenize, span_corruption, seqio.preprocessors.append_eos_after_trim]
    )
    lengths = {"inputs": 16, "targets": 5}
    macros = {"mixture_or_task_name": "own_spans", "task_feature_lengths": lengths, "data_seed": 7, "eval_period": None}
    macros |= {"learning_rate": 0.0, "dropout_rate": 0, "z_loss": 0}
    train(tiny_folder, tmp_path, **macros, train_steps=1)
    train(tiny_folder, tmp_path, **macros, train_steps=3)
    examples = task.get_dataset(lengths, "train", seed=7, num_epochs=None).take(6).as_numpy_iterator()
    losses = [-slow_t5.log_likelihood(tiny, e["inputs"], e["targets"].tolist()) / 5 for e in examples]
    expected = np.reshape(losses, (3, 2)).mean(1)
    assert [line["loss"] for line in read_lines(tmp_path / "metrics.jsonl")] == pytest.approx(expected, rel=1e-4)
    assert " cut " not in caplog.text  # Its examples fill their lengths, and lose nothing.
