import os
import subprocess
import sys

import pytest
import seqio

import seqio_tasks
import t0x
from seqio_tasks.metrics import rank_classification
from t0x.scoring.request import Request
from t0x.settings import FeatureLengths, Settings
from t0x.tasks.dataset_tasks import variants_of
from t0x.tasks.mixtures import find_tasks
from t0x.tasks.source import Source
from t0x.tasks.splits import require_tasks
from t0x.training.pipeline.mixing import visit
from tests.support import SAMPLE, read_lines, write_huggingface, write_rows


@pytest.fixture(autouse=True)
def sample_data(monkeypatch):
    monkeypatch.setenv("T0X_DATA_DIR", str(SAMPLE))


@pytest.fixture(scope="module")
def model(tiny_t5):
    return tiny_t5


def pairs(dataset, prefix=""):
    return [
        (tuple(example[prefix + "inputs"]), tuple(example[prefix + "targets"]))
        for example in dataset.as_numpy_iterator()
    ]


def test_importing_registers_everything_and_reads_no_rows():
    code = "import seqio, seqio_tasks\n"
    code += "print(*(len(seqio.MixtureRegistry.get(m).tasks) for m in ['t0++_train', 't0_eval_score_eval']))"
    environment = os.environ | {"T0X_DATA_DIR": "/no/data"}
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment).stdout
        == "464 116\n"
    )


def test_mixtures_are_real_and_have_rates_and_metrics():
    mixture = seqio.MixtureRegistry.get("t0_train")
    assert isinstance(mixture, seqio.Mixture)
    assert mixture.total_rate == 17_277_798
    assert all(isinstance(task, seqio.Task) and task.predict_metric_fns for task in mixture.tasks)
    with pytest.raises(t0x.T0xError, match=r"(?s)glue/mrpc train.*trec train"):
        mixture.get_dataset(None, "train")


@pytest.mark.parametrize("lengths", [FeatureLengths(), FeatureLengths(inputs=30, targets=3)])
def test_tokens_are_the_trainers(model, tmp_path, monkeypatch, lengths):
    rows = read_lines(SAMPLE / "sciq/train.jsonl")
    rows[1] |= {"question": "a<extra_id_0>b"}
    rows[0] |= {"question": "a<extra_id_0>b <extra_id_12><extra_id_100> {é} 日本\n\tc", "correct_answer": ""}
    write_rows(tmp_path, "sciq", "train", rows)
    monkeypatch.setenv("T0X_DATA_DIR", str(tmp_path))
    for task in find_tasks("sciq") + variants_of(find_tasks("sciq_Direct_Question")[0]):
        part, encoding = (
            require_tasks([task], "train", Source(tmp_path)).found[0],
            model.encoding(Settings(task_feature_lengths=lengths)),
        )
        lessons = [lesson for row in range(len(rows)) if (lesson := visit(part, row, 0, shuffle=False))]
        dataset = seqio.TaskRegistry.get(task.name).get_dataset(lengths.model_dump(), "train", shuffle=False)
        assert len(lessons) >= len(rows) - 1
        assert pairs(dataset) == [encoding.pair(one.prompt, one.answer, task.direction)[:2] for one in lessons]
        if task.variant:
            expected = [encoding.pair(one.prompt, one.wrong_answer, task.direction)[:2] for one in lessons]
            assert pairs(dataset, "negative_") == expected


@pytest.mark.parametrize("suffix", ["", "_channel", "_flipped"])
def test_a_rows_sentinel_is_text_unless_asked_and_no_escape_shows(tmp_path, monkeypatch, suffix):
    write_rows(
        tmp_path, "sciq", "train", [read_lines(SAMPLE / "sciq/train.jsonl")[0] | {"question": "a <extra_id_50>"}]
    )
    monkeypatch.setenv("T0X_DATA_DIR", str(tmp_path))
    for asked in (0, 1):
        monkeypatch.setenv("T0X_CONTROL_TOKENS", str(asked))
        dataset = seqio.TaskRegistry.get(f"sciq_Direct_Question{suffix}").get_dataset({"inputs": 99, "targets": 99})
        [example] = dataset.as_numpy_iterator()
        assert [*example["inputs"], *example["targets"]].count(32049) == asked
        assert "".join(value.decode() for value in example.values() if isinstance(value, bytes))


def test_shards_share_out_the_rows():
    task = seqio.TaskRegistry.get("sciq_Direct_Question")
    shards = [
        pairs(task.get_dataset(None, "train", seed=1, shard_info=seqio.ShardInfo(index, 5))) for index in range(5)
    ]
    assert sorted(pair for shard in shards for pair in shard) == sorted(
        pairs(task.get_dataset(None, "train", shuffle=False))
    )


@pytest.mark.parametrize(("suffix", "method"), [("", "rank"), ("_flipped", "flipped"), ("_channel", "channel")])
def test_seqios_evaluator_agrees_with_t0x(model, suffix, method):
    name, scorer, seen = f"super_glue_copa_exercise{suffix}_score_eval", t0x.Scorer(model), []

    def score(dataset, **_):
        examples = list(dataset.as_numpy_iterator())
        tokens = [
            [example[key][example[key] > 0].tolist() for key in ("encoder_input_tokens", "decoder_target_tokens")]
            for _, example in examples
        ]
        scores = scorer.score([Request(inputs, [targets]) for inputs, targets in tokens])
        seen.extend(own.log_likelihood for (own,) in scores)
        return [(index, own.log_likelihood) for (index, _), (own,) in zip(examples, scores, strict=True)]

    lengths = FeatureLengths().model_dump() if method == "flipped" else None
    evaluator = seqio.Evaluator(name, seqio.EncDecFeatureConverter(pack=False), "validation", sequence_length=lengths)
    metrics = evaluator.evaluate(compute_metrics=True, step=0, score_fn=score)[0].result()
    results = t0x.evaluate(scorer, name, data_dir=SAMPLE, method=method)
    assert seen == pytest.approx([score for p in results.predictions for score in p.scores], abs=1e-3)
    assert metrics[name]["accuracy"] == pytest.approx(results.tasks[0].accuracy)


def test_rank_metric_by_hand():
    targets = [((0, 1), True), ((0, 0), False), ((3, 0), False), ((3, 1), True)]
    assert rank_classification(targets, [-1, -1, -5, -2]) == {"accuracy": 50}  # The first of row 0's tie is wrong.
    with pytest.raises(ValueError, match="non-finite"):
        rank_classification(targets, [-1, -1, float("nan"), -2])


def test_a_users_mixture_trains_and_resumes(model, tiny_folder, tmp_path, monkeypatch):
    (tmp_path / "my_tasks.py").write_text(
        "import seqio, seqio_tasks\n"
        "seqio.MixtureRegistry.add('mine', [('sciq_Direct_Question', 3), 'rotten_tomatoes_Reviewer_Enjoyment'], 1)"
    )
    monkeypatch.chdir(tmp_path)

    def train(name, steps, start=write_huggingface(model, tmp_path / "start")):  # noqa: B008
        t0x.finetune(
            model_dir=name,
            initial_checkpoint_path=start,
            mixture_or_task_module="my_tasks",
            mixture_or_task_name="mine",
            batch_size=2,
            task_feature_lengths={"inputs": 64, "targets": 16},
            train_steps=steps,
            eval_period=None,
        )
        return [line["loss"] for line in read_lines(f"{name}/metrics.jsonl")]

    train("halves", 2)
    assert train("halves", 4) == train("whole", 4)
    assert t0x.load_model("whole").trained_on == ("rotten_tomatoes", "sciq")
    with pytest.raises(t0x.T0xError, match="not the model's"):
        train("other", 1, tiny_folder)


def test_wrong_labels_change_from_epoch_to_epoch():
    task = seqio.TaskRegistry.get("sciq_Direct_Question_direct")
    assert len(set(pairs(task.get_dataset(None, "train", seed=0, num_epochs=4), "negative_"))) > 12


def test_own_data_is_registered_and_keeps_its_instruction(model):
    rows = [{"text": "a long film " * 50, "label": "Yes"}]
    template = {
        "name": "ask",
        "jinja": "{{ text }} Good? ||| {{ answer_choices[label] }}",
        "answer_choices": "No ||| Yes",
    }
    assert seqio_tasks.register("reviews", rows, template) == ["reviews_ask"]
    example = next(seqio.get_mixture_or_task("reviews").get_dataset({"inputs": 10, "targets": 4}).as_numpy_iterator())
    assert tuple(example["inputs"]) == model.vocabulary.encode("a long film a long film Good?")
    assert tuple(example["targets"]) == (*model.vocabulary.encode("Yes"), 1)


def test_a_task_offers_the_splits_at_hand_and_a_twin_always_its_default():
    assert seqio.TaskRegistry.get("sciq_Direct_Question").splits == ["train", "validation"]
    assert seqio.TaskRegistry.get("super_glue_rte_GPT_3_style_score_eval").splits == ["validation"]
    assert "validation" in seqio.TaskRegistry.get("anli_GPT_3_style_r1_score_eval").splits


def test_beam_caches_the_same_tokens(tmp_path):
    pytest.importorskip("apache_beam")
    names = ["sciq_Direct_Question", "sciq_Direct_Question_flipped", "super_glue_rte_GPT_3_style_score_eval"]
    flags = [f"--tasks={','.join(names)}", f"--output_cache_dir={tmp_path}", "--pipeline_options=--runner=FnApiRunner"]
    job = [sys.executable, "-m", "seqio.scripts.cache_tasks_main", "--module_import=seqio_tasks", *flags]
    subprocess.run(job, check=True)
    seqio.add_global_cache_dirs([str(tmp_path)])
    for task in map(seqio.TaskRegistry.get, names):
        cached, fresh = (
            sorted(pairs(task.get_dataset({"inputs": 40, "targets": 16}, "validation", use_cached, shuffle=False)))
            for use_cached in (True, False)
        )
        assert cached == fresh != []
