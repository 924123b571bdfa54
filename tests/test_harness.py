import dataclasses
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import t0x
from t0x.tokens.conventions import Conventions
from tests.support import ROOT, read_lines
from tests.transformers_answers import CHAT

lm_eval = pytest.importorskip("lm_eval")


from lm_eval.tasks import TaskManager  # noqa: E402

from t0x.harness import T0xLM, _decoding  # noqa: E402

GPT2 = "openai-community/gpt2"
MAX_LENGTH = 24  # So short that the long row is cut, and rolls over several windows.
LONG = "The miller woke early, fed the horse, mended the cart, and then drove slowly down the long road to town. " * 2
ROWS = [
    {"text": "The capital of France is", "choices": ["Rome", "Paris", "a kind of cheese"], "label": 1},
    {"text": "Monday, Tuesday, Wednesday,", "choices": ["Thursday", "Zürich"], "label": 0},
    {"text": LONG + "He sold his", "choices": ["flour", "of of of"], "label": 0},
]
TASKS = {
    "choice": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "label"},
    "rolling": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"},
    "until": {
        "output_type": "generate_until",
        "doc_to_target": "{{ choices[label] }}",
        "generation_kwargs": {"until": ["day, Sat", "."], "max_gen_toks": 6},
    },
}
# From lm-eval 0.4.13 with `--model hf`, so that there is a reference where PyTorch is absent.
RECORDED = {
    "choice": [-5.8914, -3.4344, -17.7464, -0.2329, -19.1345, -9.0713, -22.8209],
    "rolling": [-20.4147, -19.5245, -214.9622],
    "until": [" the capital of the French Republic", " Thursday, Fri", " car and drove to the house"],
    "greedy": ["False", "False", "False", "True", "False", "False", "False"],
}
# SmolLM2-135M-Instruct on two rows of the first task, by whether the chat template is applied.
RECORDED_CHAT = {
    False: [-9.288, -0.7565, -23.9844, -0.8204, -25.0438],
    True: [-9.8554, -3.3699, -29.5496, -4.9591, -17.7428],
}


def asked(*arguments):
    return [SimpleNamespace(args=arguments)]


def answers(samples):
    """By task, flat."""
    by_task = {name: [answer for row in rows for (answer,) in row["resps"]] for name, rows in samples.items()}
    scores, greedy = zip(*by_task["choice"], strict=True)
    numbers = {"choice": list(map(float, scores)), "rolling": list(map(float, by_task["rolling"]))}
    return numbers | {"until": by_task["until"], "greedy": list(map(str, greedy))}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    (rows := folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    for name, task in TASKS.items():
        # `custom_dataset`, because `datasets.load_dataset` reports to a server even for a local file.
        shared = {"task": name, "test_split": "test", "doc_to_text": "text"}
        lines = [f"{key}: {json.dumps(value)}" for key, value in (shared | task).items()]
        (folder / f"{name}.yaml").write_text("\n".join([*lines, "custom_dataset: !function local_rows.load"]))
    (folder / "local_rows.py").write_text(
        "import json, datasets\n"
        f"def load(**_): return {{'test': datasets.Dataset.from_list(list(map(json.loads, open({str(rows)!r}))))}}"
    )
    return folder


def through_the_harness(tasks, model, model_args=None):
    manager = TaskManager(include_path=str(tasks), include_defaults=False)
    given = {"tasks": list(TASKS), "task_manager": manager, "bootstrap_iters": 0, "device": "cpu"}
    return answers(lm_eval.simple_evaluate(model, model_args, **given)["samples"])


@pytest.fixture(scope="module")
def from_command(tasks, tmp_path_factory):
    """The command, finding t0x through this checkout's hook as Python would run it from site-packages."""
    output = tmp_path_factory.mktemp("output")
    (output / "sitecustomize.py").write_text(f"import site; site.addsitedir({str(ROOT / 'scripts')!r})")
    command = [sys.executable, "-m", "lm_eval", "--model", "t0x", "--tasks", ",".join(TASKS), "--log_samples"]
    command += ["--model_args", f"pretrained={GPT2},max_length={MAX_LENGTH}", "--include_path", tasks]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [output, ROOT]))}
    done = subprocess.run([*command, "--output_path", output], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    samples = {name: read_lines(next(output.rglob(f"samples_{name}_*"))) for name in TASKS}
    return json.loads(next(output.rglob("results_*")).read_text()), answers(samples)


def assert_alike(ours, theirs):
    assert (ours["until"], ours["greedy"]) == (theirs["until"], theirs["greedy"])
    for name in ("choice", "rolling"):
        assert ours[name] == pytest.approx(theirs[name], abs=2e-3)


def test_the_command_gives_what_the_hugging_face_back_end_gave(from_command):
    results, ours = from_command
    assert results["config"]["t0x_version"] == t0x.__version__
    assert results["results"]["choice"]["acc,none"] == 1
    assert_alike(ours, RECORDED)


@pytest.mark.parametrize("name", [GPT2, "google-t5/t5-small"])  # Not Flan-T5, whose weights that back end ties.
def test_it_agrees_with_the_hugging_face_back_end(name, tasks):
    for library in ("torch", "transformers", "accelerate"):
        pytest.importorskip(library)
    arguments = f"pretrained={name},max_length={MAX_LENGTH},dtype=float32"
    theirs = through_the_harness(tasks, "hf", arguments)
    ours = through_the_harness(tasks, "t0x", arguments)
    if name != GPT2:  # That back end lets a T5 run past `max_gen_toks`, by the length of its input.
        assert all(ours["until"])
        theirs["until"] = [text[: len(own)] for text, own in zip(theirs["until"], ours["until"], strict=True)]
    assert_alike(ours, theirs)


def test_t5_reads_the_end_of_its_input_with_eos_and_scores_no_eos(tiny):
    encode, eos = tiny.vocabulary.encode, tiny.vocabulary.eos
    [(score, _)] = T0xLM(tiny, max_length=8, input_eos=True).loglikelihood(asked(LONG, " Yes"))
    [[expected]] = t0x.Scorer(tiny).score([((*encode(LONG)[-7:], eos), [encode("Yes")])])
    assert score == expected.log_likelihood


def test_a_chat_template_is_applied_only_if_asked(tasks):
    model, manager = T0xLM(CHAT), TaskManager(include_path=str(tasks), include_defaults=False)
    given = {"tasks": ["choice"], "task_manager": manager, "bootstrap_iters": 0, "limit": 2}
    for is_applied, expected in RECORDED_CHAT.items():
        rows = lm_eval.simple_evaluate(model, apply_chat_template=is_applied, **given)["samples"]["choice"]
        assert [score for row in rows for ((score, _),) in row["resps"]] == pytest.approx(expected, abs=2e-3)
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "I say"}]
    assert model.apply_chat_template(turns, False).endswith("Hi<|im_end|>\n<|im_start|>assistant\nI say")


def test_generation_ends_at_the_models_stop_tokens(tiny):
    request = asked("Is it?", {"until": [], "max_gen_toks": 4})
    [[first, *_]] = t0x.Scorer(tiny).generate([(tiny.vocabulary.encode("Is it?"), 1)], lambda _: True)
    stopping = dataclasses.replace(tiny, conventions=Conventions(stop_tokens=(first,)))
    assert T0xLM(tiny).generate_until(request) != T0xLM(stopping).generate_until(request) == [""]


def test_early_stopping_picks_its_rule_of_beam_search():
    assert _decoding({"num_beams": 4, "early_stopping": True}, 0)[0] == t0x.BeamSearch(4, rule="early_stopping")
    assert _decoding({"early_stopping": True}, 0)[0] == t0x.Greedy()


def test_a_task_gets_its_beams_and_a_sample_of_its_own_for_each_repeat(tiny):
    scorer, options = t0x.Scorer(tiny), {"until": [], "max_gen_toks": 6}
    model, start = T0xLM(scorer), (tiny.vocabulary.encode(LONG), 6)
    [[best]] = scorer.decode([start], lambda tokens: tokens[-1] == 1, t0x.BeamSearch(4, 2))
    beams = model.generate_until(asked(LONG, options | {"num_beams": 4, "length_penalty": 2}))
    assert model.generate_until(asked(LONG, options)) != beams == [tiny.vocabulary.decode(best.tokens)]

    sampled = "Is it?", options | {"do_sample": True, "top_k": 0, "top_p": 0.95}
    requests = [SimpleNamespace(args=sampled, task_name="a", doc_id=document) for document in (0, 0, 1, 1)]
    texts = model.generate_until(requests)
    assert len(set(texts)) == 4
    assert model.generate_until(requests[2:]) == texts[2:] != T0xLM(scorer, seed=1).generate_until(requests[2:])


def test_an_empty_context_and_no_requests_are_allowed(tiny):
    model = T0xLM(t0x.Scorer(tiny))
    assert model.loglikelihood(asked("", "Yes")) == model.loglikelihood(asked(" ", "Yes"))
    assert model.loglikelihood([]) == model.generate_until([]) == model.loglikelihood_rolling([]) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "Name the model"),
        ("pretrained=x,max_len=3", "Unknown model argument 'max_len'. Did you mean 'max_length'"),
        ("pretrained=x,max_length=0", "max_length must be a positive whole number"),
        ("pretrained=x,dtype=float16", "float16 is refused"),
        (f"pretrained={GPT2},max_length=2048", "has only 1,024 positions"),
    ],
)
def test_bad_model_arguments_are_named(arguments, cause):
    with pytest.raises(t0x.T0xError, match=cause):
        T0xLM.create_from_arg_string(arguments, {"batch_size": 8, "device": "cuda:0"})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.generate_until(asked("Hi", {"temperature": 0.7, "min_p": 0.1})), "min_p=0.1"),
        (lambda model: model.generate_until(asked("Hi", {"temperature": 0.7, "num_beams": 4})), "Choose one"),
        (
            lambda model: model.generate_until(asked("Hi", {"num_beams": 4, "early_stopping": "never"})),
            "early_stopping",
        ),
        (lambda model: model.generate_until(asked("Hi", {"no_repeat_ngram_size": 2})), "no_repeat_ngram_size=2"),
        (lambda model: model.loglikelihood(asked("Hi", LONG)), "'The miller .* max_length, 8"),
        (lambda model: model.loglikelihood(asked("Hi", " ")), "' ' has 0 tokens"),
        (lambda model: model.chat_template(True), "has no chat template"),
    ],
)
def test_what_it_cannot_do_is_refused(tiny, call, cause):
    with pytest.raises(t0x.T0xError, match=cause):
        call(T0xLM(tiny, max_length=8))
