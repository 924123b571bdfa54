"""`t0x infer`, `t0x.generate`, and the rows that need no template."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys

import jax
import pytest

import t0x
from t0x.checking import slow_t5
from t0x.evaluation import inference
from t0x.models.adapting import fresh_adapter
from t0x.models.weights import joined
from tests import slow_causal
from tests.support import ROOT, SAMPLE, read_lines
from tests.transformers_answers import CHAT, NEW_TOKENS, ROWS

PROMPTS = [row["text"] for row in read_lines(SAMPLE / "rotten_tomatoes/validation.jsonl")][:5] * 2
SAMPLING = {"temperature": 1.2, "top_p": 0.9, "num_samples": 2, "max_tokens": 6}


@pytest.fixture(scope="module")
def scorer(tiny):
    return t0x.Scorer(tiny)


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return slow_causal.write_model("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def samples(scorer):
    return t0x.generate(scorer, PROMPTS, **SAMPLING)


@pytest.fixture
def prompts(tmp_path):
    (path := tmp_path / "prompts.txt").write_text("\n".join(PROMPTS) + "\n")
    return path


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def test_the_command_prints_or_saves_each_rows_text_in_order(run, scorer, tiny_folder, prompts, tmp_path):
    vocabulary = scorer.model.vocabulary
    rows = scorer.decode([(vocabulary.encode(x), 5) for x in PROMPTS], lambda x: x[-1] == 1, t0x.BeamSearch(3))
    expected = [vocabulary.decode(best.tokens).strip() for (best,) in rows]
    command = "infer", "--model", tiny_folder, "--data", prompts, "--beams=3", "--max_tokens=5"
    assert run(*command)[:2] == (0, "".join(f"{text}\n" for text in expected))
    assert run(*command, "--output_dir", tmp_path / "out")[0] == 0
    lines = read_lines(tmp_path / "out/predictions.jsonl")
    assert [(x["row"], x["input"], x["prediction"]) for x in lines] == list(
        zip(range(10), PROMPTS, expected, strict=True)
    )
    assert [line["score"] for line in lines] == pytest.approx([best.score for (best,) in rows])


def test_equal_prompts_get_different_samples_and_the_seed_repeats_them(scorer, samples):
    assert len({text for row in samples for text in row}) == 20
    assert t0x.generate(scorer, PROMPTS[:3], **SAMPLING) == samples[:3]
    others = t0x.generate(scorer, PROMPTS[:3], **SAMPLING, random_seed=1)
    as_object = {"decoding": t0x.Sampling(1.2, top_p=0.9, num_outputs=2), "max_tokens": 6}
    assert t0x.generate(scorer, PROMPTS[:3], **as_object, random_seed=1) == others != samples[:3]
    ordered = t0x.evaluate(
        scorer, data=[{"inputs": x, "targets": "a"} for x in PROMPTS], **SAMPLING, sort_samples="model"
    )
    for prediction, own in zip(ordered.predictions, samples, strict=True):
        first, second = prediction.details["prediction_scores"]
        assert (first >= second, sorted(prediction.details["predictions"])) == (True, sorted(own))
        assert prediction.prediction == prediction.details["predictions"][0]


def test_shards_and_gin_files_give_the_same_samples(run, tiny_folder, prompts, samples, tmp_path):
    macros = {"checkpoint_path": str(tiny_folder), "data": str(prompts), "infer_output_dir": str(tmp_path / "out")}
    lines = (f"{name.upper()} = {value!r}" for name, value in (macros | SAMPLING | {"num_shards": 2}).items())
    (tmp_path / "job.gin").write_text("\n".join(lines))
    assert [run("infer", "--gin_file", tmp_path / "job.gin", "--shard_id", shard)[0] for shard in (1, 0)] == [0, 0]
    files = sorted((tmp_path / "out").glob("shard-*/predictions.jsonl"))
    assert [line["predictions"] for file in files for line in read_lines(file)] == samples


@pytest.mark.parametrize(
    ("kind", "way"), [("t5", SAMPLING | {"top_k": 50}), ("llama", {"beams": 2, "num_samples": 2, "max_tokens": 6})]
)
def test_four_devices_give_the_texts_of_one(tiny_folder, decoder, prompts, kind, way):
    model = tiny_folder if kind == "t5" else decoder
    command = [sys.executable, "-m", "t0x.infer", "--model", model, "--data", prompts, *flags(way)]
    simulated = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    mesh = "--gin.MESH={'fsdp': 2, 'tensor': 2}"
    done = subprocess.run([*command, mesh], cwd=ROOT, env=simulated, capture_output=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.decode() == "".join(f"{text}\n" for row in t0x.generate(model, PROMPTS, **way) for text in row)


def test_a_stopped_job_continues_with_the_same_samples(scorer, samples, tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "CALLS_PER_CHUNK", 1)
    calls, decode = [], scorer.decode

    def dying(requests, *arguments):
        calls.append(len(requests))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return decode(requests, *arguments)

    monkeypatch.setattr(scorer, "decode", dying)
    with pytest.raises(KeyboardInterrupt):
        t0x.generate(scorer, PROMPTS, **SAMPLING, output_dir=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["unfinished"]
    shutil.copytree(tmp_path / "unfinished", tmp_path / "other/unfinished")
    assert t0x.generate(scorer, PROMPTS, **SAMPLING, output_dir=tmp_path / "other", random_seed=1)[0] != samples[0]
    del calls[2:]
    assert t0x.generate(scorer, PROMPTS, **SAMPLING, output_dir=tmp_path) == samples
    assert calls[0] + sum(calls[2:]) == len(PROMPTS)
    assert not (tmp_path / "unfinished").exists()


def test_only_the_same_job_replaces_predictions_unasked(scorer, tmp_path):
    job, rows = {"max_tokens": 2, "output_dir": tmp_path}, [{"inputs": "Good?", "targets": "Yes"}]
    for _ in range(2):
        t0x.generate(scorer, "Good?", **job)
    for other, cause in [
        (lambda: t0x.generate(scorer, "Good?", **job, stop="a"), "differs in stop"),
        (lambda: t0x.generate(scorer, "Bad?", **job), "differs in the tasks, rows"),
        (
            lambda: t0x.generate(scorer, data=tmp_path / "predictions.jsonl", templates="{{ input }} |||", **job),
            "reads",
        ),
        (lambda: t0x.evaluate(scorer, data=rows, overwrite=True, **job), "would be lost"),
    ]:
        with pytest.raises(t0x.T0xError, match=cause):
            other()
    t0x.generate(scorer, "Bad?", **job, overwrite=True)
    (tmp_path / "predictions.jsonl").write_text("Edited by its owner.\n")
    with pytest.raises(t0x.T0xError, match="would be lost"):
        t0x.generate(scorer, "Bad?", **job)


def test_a_text_ends_before_a_stop_string_or_at_a_control_token(decoder):
    scorer = t0x.Scorer(t0x.load_model(decoder))
    wholes = t0x.generate(scorer, PROMPTS, max_tokens=12)
    stops = ["e ", wholes[0][5:8]]
    expected = [min((text.partition(stop)[0] for stop in stops), key=len).strip() for text in wholes]
    assert t0x.generate(scorer, PROMPTS, max_tokens=12, stop=stops) == expected != wholes
    stopping, encode = (
        scorer.model.encoding(t0x.settings.Settings()).stopping(("<s>", "d of")),
        scorer.model.vocabulary.encode_bare,
    )
    assert [stopping.is_finished(encode(text)) for text in ("a<s>", "a\nkind", "a kind of")] == [True, False, True]


def test_a_chat_model_gets_its_template_for_texts_and_for_messages():
    expected = json.loads((ROOT / "tests/transformers_answers.json").read_text())[CHAT]["texts"]
    prompts = [ROWS[0]["text"], [{"role": "user", "content": ROWS[2]["text"]}]]
    assert t0x.generate(CHAT, prompts, max_tokens=NEW_TOKENS) == [expected[0], expected[2]]


def test_beams_are_searched_under_an_adapter(tiny, scorer):
    adapted = dataclasses.replace(tiny, adapter=t0x.LoRA())
    moved = jax.tree.map(lambda x: x + 0.1, fresh_adapter(adapted.network(), jax.random.key(0)))
    adapted, context = t0x.Scorer(dataclasses.replace(adapted, params=joined(tiny.params, moved))), (5, 6, 7)
    [[(tokens, score)]] = adapted.decode([(context, 5)], lambda _: False, t0x.BeamSearch(3, 0))
    with_it, without = (one.score([(context, [tokens])])[0][0].log_likelihood for one in (adapted, scorer))
    assert with_it == pytest.approx(score, rel=1e-4) != without


def test_targets_are_scored(scorer, tiny):
    rows, encode = [{"inputs": text, "targets": "It is good"} for text in PROMPTS[:2]], tiny.vocabulary.encode
    expected = [slow_t5.log_likelihood(tiny, encode(row["inputs"]), (*encode("It is good"), 1)) for row in rows]
    assert t0x.generate(scorer, data=rows, mode="score") == pytest.approx(expected, rel=1e-4)
    assert len(t0x.generate(scorer, tasks="super_glue/copa", data_dir=SAMPLE, mode="score", limit=1)) > 1


def test_a_seqio_task_gives_what_its_texts_do(run, scorer, tiny_folder, tmp_path):
    seqio, tf = pytest.importorskip("seqio"), pytest.importorskip("tensorflow")
    rows = {"inputs": PROMPTS[:4], "targets": ["Yes"] * 4}
    vocabulary = seqio.SentencePieceVocabulary(str(tiny_folder / "spiece.model"))
    seqio.TaskRegistry.add(
        "to_infer_on",
        seqio.FunctionDataSource(
            lambda split, shuffle_files, seed=None: tf.data.Dataset.from_tensor_slices(rows), ["test"]
        ),
        {name: seqio.Feature(vocabulary) for name in rows},
        [seqio.preprocessors.tokenize, seqio.preprocessors.append_eos],
    )
    task = {"tasks": "to_infer_on", "split": "test", "mixture_or_task_module": "seqio"}
    plain = {"data": [{"inputs": text, "targets": "Yes"} for text in rows["inputs"]], "input_eos": True}
    assert t0x.generate(scorer, **task, mode="score") == pytest.approx(t0x.generate(scorer, **plain, mode="score"))
    t0x.generate(scorer, **task, beams=3, max_tokens=5, output_dir=tmp_path, num_shards=2, shard_id=1)
    lines = read_lines(tmp_path / "shard-00001-of-00002/predictions.jsonl")
    assert [line["inputs"]["inputs_pretokenized"] for line in lines] == PROMPTS[2:4]
    outputs = scorer.decode(
        [((*vocabulary.encode(x), 1), 5) for x in PROMPTS[2:4]], lambda x: x[-1] == 1, t0x.BeamSearch(3)
    )
    assert [line["prediction"] for line in lines] == [vocabulary.decode(list(best.tokens)) for (best,) in outputs]


def said(*turns):
    return {"messages": [dict(zip(("role", "content"), turn.split(": "), strict=True)) for turn in turns]}


@pytest.mark.parametrize(
    ("row", "text", "targets"),
    [
        ({"inputs": "a ||| {{ b }}", "targets": 7}, "a ||| {{ b }}", ["7"]),
        ({"Inputs": "Who?", "Targets": ["Al", "Bo"]}, "Who?", ["Al", "Bo"]),
        ({"instruction": "Add.", "input": "1 and 2", "output": "3"}, "Add.\n\n1 and 2", ["3"]),
        ({"instruction": "Add.", "input": "", "output": "3"}, "Add.", ["3"]),
        (said("system: Be brief.", "user: Hi", "assistant: Yo"), "Be brief.\n\nHi", ["Yo"]),
        (
            said("user: a", "assistant: b", "user: c", "assistant: d"),
            "User: a\nAssistant: b\nUser: c\nAssistant:",
            ["d"],
        ),
        (
            {
                "inputs": [4, 5],
                "inputs_pretokenized": "Good?\n",
                "targets_pretokenized": " No",
                "answer_choices": ["Yes", "No"],
            },
            "Good?",
            ["No"],
        ),
    ],
)
def test_rows_that_are_prompts_already_are_evaluated_with_no_template(scorer, row, text, targets):
    [prediction] = t0x.evaluate(scorer, data=[row], task_feature_lengths={"targets": 5}).predictions
    assert (prediction.input, list(prediction.target_texts)) == (text, targets)
    assert list(prediction.choices) == row.get("answer_choices", [])


def test_they_train_as_they_would_under_a_template(tiny_folder, tmp_path):
    rows = [{"instruction": "Judge it.", "input": text, "output": "Good"} for text in PROMPTS[:1]]
    run = {"initial_checkpoint_path": tiny_folder, "data": rows, "train_steps": 1, "batch_size": 1, "eval_period": None}
    run |= {"task_feature_lengths": {"inputs": 128, "targets": 32}}
    for name, templates in {"with": "{{ instruction }}\n\n{{ input }} ||| {{ output }}", "without": None}.items():
        t0x.finetune(**run, templates=templates, model_dir=tmp_path / name)
    assert len({read_lines(tmp_path / name / "metrics.jsonl")[0]["loss"] for name in ("with", "without")}) == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"beams": 2, "top_k": 3}, "--beams is for beam search, and --top_k for sampling"),
        ({"length_penalty": 2}, "needs --beams"),
        ({"num_samples": 2}, "Greedy decoding gives one text"),
        ({"beams": 2, "num_samples": 3}, "2 beams cannot give 3"),
        ({"temperature": 0, "top_p": 0.5}, "--top_p would change nothing"),
        ({"temperature": 1, "sort_samples": "model"}, "needs --num_samples"),
        ({"top_p": 1.5}, "TOP_P cannot hold 1.5"),
        ({"decoding": t0x.Greedy(), "beams": 2}, "--beams would change nothing"),
        ({"decoding": "greedy"}, "extends t0x.Decoding"),
        ({"stop": "\n"}, "cannot write"),
        ({"metrics": "rouge"}, "METRICS is for `t0x eval`"),
        ({"method": "rank"}, "METHOD is for `t0x eval`"),
        ({"mode": "score", "beams": 2}, "generates nothing"),
        ({"mode": "score"}, "row 0 .* has no 'targets'"),
        ({"shard_id": 1}, "below --num_shards"),
        ({"data": [{"text": "a"}]}, "needs templates.* has text"),
        ({"data": [{"inputs": "a"}, {"inputs": " "}]}, "row 1 .* is empty"),
        ({"data": [{"inputs": [4, 5]}]}, "must hold text"),
        ({"data": [said("assistant: a")]}, "must end with a user's turn"),
        ({"data": [{"messages": [{"from": "human"}]}]}, "must have a `role`"),
    ],
)
def test_what_cannot_take_effect_is_refused(scorer, settings, cause):
    with pytest.raises(t0x.T0xError, match=cause):
        t0x.generate(scorer, **{"data": [{"inputs": "Good?"}]} | settings)


def test_a_limit_beyond_a_decoder_and_beams_for_ranking_are_refused(scorer, decoder):
    with pytest.raises(t0x.T0xError, match="at most 128"):
        t0x.generate(decoder, "Good?", max_tokens=200)
    with pytest.raises(t0x.T0xError, match="--beams is for the method generate, not rank"):
        t0x.evaluate(scorer, "super_glue/copa", data_dir=SAMPLE, beams=2)
