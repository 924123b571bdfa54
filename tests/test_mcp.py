import dataclasses
import math
import random
from collections import Counter

import pytest

import t0x
from t0x.checking import slow_t5
from t0x.config.resolving import resolve
from t0x.evaluation.selection import select_tasks
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.suite import open_suite
from t0x.prompts.letters import option_orders
from t0x.prompts.template import Prompt
from t0x.prompts.variations import corrupt, strong_shuffle
from t0x.scoring.request import Score
from t0x.tasks.catalog import CATALOG
from t0x.tasks.dataset_tasks import format_tasks_of, ranked_tasks_of
from t0x.tasks.questions import Question, ask
from t0x.tasks.source import Source
from t0x.tasks.splits import require_tasks
from tests.support import SAMPLE, write_rows

MMLU = "mmlu/anatomy"


def question(number, options=4):
    return {
        "question": f"Which is {number}?",
        "choices": [f"w{number}x{n}" for n in range(options)],
        "answer": number % options,
    }


@pytest.fixture(scope="module")
def model(tiny_t5):
    return tiny_t5


@pytest.fixture(scope="module")
def scorer(model):
    return t0x.Scorer(model)


@pytest.fixture
def evaluate(scorer, tmp_path):
    def evaluate(options=4, using=scorer, **settings):
        write_rows(tmp_path, MMLU, "test", [question(number, options) for number in range(8)])
        write_rows(tmp_path, MMLU, "dev", [question(number, options) for number in range(100, 105)])
        return t0x.evaluate(using, MMLU, data_dir=tmp_path, **{"method": "mcp"} | settings)

    return evaluate


class Scripted(t0x.Scorer):
    """A model that gives probability 0.6 to the letter that `pick` names, and 0.01 to each other."""

    def __init__(self, model, pick):
        super().__init__(model)
        self.pick = pick

    def score(self, requests, on_progress=None):
        return [
            [
                Score(math.log(0.6 if n == self.pick(context) else 0.01), 1, n == self.pick(context))
                for n in range(len(letters))
            ]
            for context, letters in requests
        ]


def test_scores_are_the_letters_log_probabilities(model, evaluate):
    line = evaluate(limit=1).predictions[0]
    assert line.input == "Question: Which is 0?\nA. w0x0\nB. w0x1\nC. w0x2\nD. w0x3\nAnswer:"
    expected = slow_t5.log_probabilities(model, model.vocabulary.encode(line.input), (0,))[0, [71, 272, 205, 309]]
    assert line.scores == pytest.approx(expected, abs=1e-4)
    assert line.letter_mass == pytest.approx(sum(map(math.exp, expected)), rel=1e-3)


def test_strict_accuracy_needs_a_letter_on_top(model, evaluate):
    [random_model] = evaluate().tasks
    assert random_model.strict_accuracy == 0 < random_model.accuracy
    [always_a] = evaluate(using=Scripted(model, lambda _: 0)).tasks
    assert (always_a.accuracy, always_a.strict_accuracy, always_a.letter_mass) == (25, 25, pytest.approx(63))


@pytest.mark.parametrize("options", [2, 3, 4, 5, 7, 11])
def test_always_answering_a_gets_a_ppa_of_one_over_k(model, evaluate, options):
    results = evaluate(options, Scripted(model, lambda _: 0), ppa=True)
    assert results.datasets[0].ppa == pytest.approx(100 / options)


def test_following_one_option_gets_a_ppa_of_100(model, evaluate):
    def letter_of_last_option(context):
        text = model.vocabulary._processor.decode(list(context))
        return "ABCD".index(text[text.index("x3") - len("A. w0")])

    assert evaluate(using=Scripted(model, letter_of_last_option), ppa=True).tasks[0].ppa == 100


def test_orders_are_all_there_are_or_a_balanced_sample():
    assert len(set(option_orders(4, 24, random.Random(0)))) == 24
    sample = option_orders(6, 24, random.Random(0))
    assert (sample[0], len(set(sample))) == ((0, 1, 2, 3, 4, 5), 24)
    assert set(Counter(pair for order in sample for pair in enumerate(order)).values()) == {4}


@pytest.mark.parametrize(
    ("options", "message"), [(24, "the letter X, which is not one token"), (27, "only 26 letters")]
)
def test_more_options_than_letters(evaluate, options, message):
    with pytest.raises(t0x.T0xError, match=f"row 0 .*mmlu/anatomy/.*mcp_paper.*{message}"):
        evaluate(options)


def test_a_long_question_keeps_its_options(model, evaluate):
    line = evaluate(limit=1, task_feature_lengths={"inputs": 20}).predictions[0]
    assert line.truncated
    assert line.scores[0] == pytest.approx(
        slow_t5.log_likelihood(model, model.vocabulary.encode(line.input)[-20:], (71,)), abs=1e-4
    )


def test_shots_are_seeded_drawn_afresh_and_answered(evaluate):
    first, again, fixed = (evaluate(shots=2, fixed_shots=fixed).predictions for fixed in (False, False, True))
    assert first == again
    prefixes = [{line.input.rpartition("\n\n")[0] for line in lines} for lines in (first, fixed)]
    assert len(prefixes[0]) > len(prefixes[1]) == 1
    for shot in first[0].input.split("\n\n")[:2]:
        assert shot.endswith("\nAnswer: " + "ABCD"[int(shot[19:22]) % 4])
    cloze = evaluate(method="rank", shots=1).predictions[0].input
    number = int(cloze[19:22])
    assert cloze == f"Question: Which is {number}?\nAnswer: w{number}x{number % 4}\n\nQuestion: Which is 0?\nAnswer:"


def test_a_question_is_never_its_own_shot(evaluate):
    for line in evaluate(shots=7, shot_split="test").predictions:
        assert sorted(block[19] for block in line.input.split("\n\n")) == list("01234567")
    with pytest.raises(t0x.T0xError, match="6 shots were asked for, but mmlu/anatomy dev has only 5"):
        evaluate(shots=6)


def test_no_shot_is_a_copy_of_the_question(scorer):
    rows = [{"text": text, "label": 0} for text in ("dull", "Dull", "slow", "dull", "long")]
    template = {"name": "t", "jinja": "{{ text }}? ||| {{ answer_choices[label] }}", "answer_choices": "bad ||| good"}
    predictions = t0x.evaluate(scorer, data=rows, templates=template, shots=3, shot_split="test").predictions
    for line in predictions:
        assert line.input.lower().count(rows[line.row]["text"].lower()) == 1
    assert [(line.shots, line.shots_dropped) for line in predictions[1:3]] == [(2, 1), (3, 0)]


def test_whole_shots_are_dropped_and_counted(model, evaluate):
    whole = evaluate(shots=5, limit=1).predictions[0].input
    kept = "\n\n".join(whole.split("\n\n")[3:])
    results = evaluate(shots=5, limit=1, task_feature_lengths={"inputs": len(model.vocabulary.encode(kept)) + 3})
    [line] = results.predictions
    assert (line.input, line.shots, line.truncated, results.tasks[0].shots_dropped) == (kept, 2, False, 3)


def test_missing_exemplars_are_missing_data(scorer):
    with pytest.raises(t0x.T0xError, match="super_glue/copa train: no "):
        t0x.evaluate(scorer, "super_glue/copa", data_dir=SAMPLE, shots=1)


@pytest.mark.parametrize("seed", range(10))
def test_shuffle_and_corruptions(seed):
    prompt, generator = Prompt("q", "an apple", ("pear", "an apple", "an apple", "fig")), random.Random(seed)
    shuffled = strong_shuffle(prompt, generator)
    assert shuffled.choices[1] != shuffled.target == "an apple"
    assert sorted(shuffled.choices) == sorted(prompt.choices)
    assert strong_shuffle(Prompt("q", "a", ("a", "a")), generator).choices == ("a", "a")
    caps, spaced = corrupt(prompt, "caps", generator), corrupt(prompt, "space", generator)
    assert tuple(choice.lower() for choice in caps.choices) == prompt.choices != caps.choices
    assert [choice.count(" ") for choice in spaced.choices] == [1, 2, 2, 1]
    assert (caps.target_index, spaced.target_index, spaced.input) == (1, 1, "q")


def test_variations_reach_the_prompt_and_its_shots(evaluate):
    line = evaluate(shots=1, strong_shuffle=True, corruption="caps").predictions[0]
    assert line.target != 0
    assert line.choices[line.target].lower() == "w0x0"
    shot = line.input.split("\n\n")[0]
    number, letter = int(shot[19:22]), shot[-1]
    assert letter != "ABCD"[number % 4]
    assert f"{letter}. w{number}x{number % 4}".lower() in shot.lower()
    assert "W" in shot[22:] or "X" in shot[22:]


def test_p3_templates_that_list_their_choices_are_left_out_by_name():
    tasks, left_out = select_tasks(EvalSettings(model="", method="mcp"), ["sciq", "super_glue/copa"], {})
    listing = [task for task in ranked_tasks_of(CATALOG["sciq"]) if task.template.choices_in_prompt]
    assert [task.name for task in tasks] == [
        "sciq_Direct_Question",
        "sciq_Direct_Question_Closed_Book_",
        "super_glue_copa_mcp_paper",
    ]
    assert [repr(task.template.name) in reason for task, reason in zip(listing, left_out, strict=True)] == [True, True]


def test_the_papers_formats_pick_the_answers_that_p3_does(shared):
    """P3's templates were written apart from ours, so they are a check on each format's label."""
    formats = [task for dataset in CATALOG.values() if dataset.in_p3 for task in format_tasks_of(dataset)]
    parts = require_tasks(formats, None, Source(shared / "data"), skip_missing=True).found
    assert len(parts) == 14
    for part in parts:
        ours = targets(part)
        others = [targets(dataclasses.replace(part, task=task)) for task in ranked_tasks_of(part.task.dataset)]
        assert ours in others


@pytest.mark.parametrize(
    ("dataset", "row", "expected"),
    [
        (
            "super_glue/copa",
            {"premise": "I ran.", "question": "cause", "choice1": "a", "choice2": "b", "label": 1},
            ("Question: I ran because\nAnswer:", "b"),
        ),
        (
            "hellaswag",
            {
                "source_id": "activitynet~v",
                "activity_label": "Golf",
                "ctx_a": "A tee.",
                "ctx_b": "he",
                "endings": ["sits", "swings"],
                "label": "1",
            },
            ("Passage: (Golf) A tee.\nQuestion: Which choice best continues the passage?\nAnswer:", "he swings"),
        ),
        (
            "race/high",
            {"article": "a", "question": "q", "options": list("wxyz"), "answer": "C"},
            ("Passage: a\nQuestion: q\nAnswer:", "y"),
        ),
        (
            "fig_qa",
            {"startphrase": "Cold as ice.", "ending1": "cold", "ending2": "hot", "labels": 0},
            ("Question: Cold as ice, meaning\nAnswer:", "cold"),
        ),
    ],
)
def test_formats_by_hand(dataset, row, expected):
    prompt = format_tasks_of(CATALOG[dataset])[0].render(row, 0)
    assert (prompt.input, prompt.target) == expected


@pytest.mark.parametrize("file", ["mcp", "mcp_one_shot", "mcp_mmlu_five_shot"])
def test_the_papers_experiments_use_its_formats_and_splits(file, shared):
    given = {"model": "", "data_dir": shared / "data", "skip_missing": True, "limit": 1}
    suite = open_suite(resolve(EvalSettings, [f"experiments/{file}.gin"], overrides=given))
    assert {one.task.template.name for one in suite.tasks} == {"mcp_paper"}
    assert file == "mcp_mmlu_five_shot" or {"anli test_r1", "ai2_arc/ARC-Easy test"} <= set(suite.missing)


def targets(part):
    asked = (ask(part, row, 0) for row in range(30))
    return [question.prompt.target_index for question in asked if isinstance(question, Question)]
