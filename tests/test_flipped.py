import dataclasses
import itertools
import math
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import t0x
from t0x.checking import slow_t5
from t0x.config.resolving import resolve
from t0x.evaluation.settings import EvalSettings
from t0x.prompts.flipping import CannotFlipError, flip
from t0x.prompts.template import Prompt, Template
from t0x.prompts.text import composed
from t0x.prompts.variations import swap_labels
from t0x.settings import FeatureLengths
from t0x.sources.rows import Rows
from t0x.tasks.mixtures import catalog_tasks, find_tasks, mixture_tasks, training_rate
from t0x.tasks.source import Source, TaskRows
from t0x.tasks.splits import require_tasks
from t0x.tasks.task import Task, as_text
from t0x.tokens.t5_encoding import T5Encoding
from t0x.tokens.vocabulary import Vocabulary, t5_vocabulary_file
from t0x.training.objective import token_losses
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.mixing import visit
from t0x.training.pipeline.packing import RowShape
from t0x.training.settings import TrainSettings
from tests.support import SAMPLE, loss_of, read_lines, split_batch


def flipped_prompt(jinja, choices, row):
    return Task(find_tasks("sciq")[0].dataset, Template("set", "name", jinja, choices), variant="flipped").render(
        row, 0
    )


def test_the_split_by_hand():
    jinja = "Review: {{text}}\nIs it {{answer_choices[0]}} or {{answer_choices[1]}}? ||| {{answer_choices[label]}}"
    prompt = flipped_prompt(jinja, "good ||| bad", {"text": "It leaks.", "label": 1})
    assert as_text(prompt, prompt.target, "flipped") == (
        "input: <extra_id_0>It leaks.<extra_id_1>good<extra_id_2>bad<extra_id_3>\n output: bad",
        "<extra_id_0> Review: <extra_id_1> \nIs it <extra_id_2>  or <extra_id_3> ? ",
    )


def test_loops_repeat_a_sentinel_and_untaken_branches_stay_in_the_instruction():
    jinja = "{% for x in xs %}-{{x}}{% endfor %}{% if no %}never{% endif %}{% set m = [{'a': 1}, {'b': 2}] %}?|||t"
    prompt = flipped_prompt(jinja, None, {"xs": "ab", "no": False})
    assert (prompt.input, prompt.spans) == ("<extra_id_0>a<extra_id_0>b<extra_id_2>", ("-", "never", "?"))


def test_each_branch_may_have_its_own_separator():
    jinja = "{% if a %}Why {{x}}|||{% if x %}one{% else %}two{% endif %}{% else %}How {{x}}|||three{% endif %}"
    prompts = [flipped_prompt(jinja, None, {"a": a, "x": "x"}) for a in (True, False)]
    assert [(p.input, p.target) for p in prompts] == [("<extra_id_0>x", "one"), ("<extra_id_1>x", "three")]
    assert prompts[0].spans == ("Why ", "How ")


@pytest.mark.parametrize(
    ("jinja", "why"), [("{{a}} {{b}} ||| c", "no instruction text"), ("x{{a}}" * 101 + "|||c", "101 spans")]
)
def test_a_template_that_cannot_be_flipped_is_named(jinja, why):
    with pytest.raises(CannotFlipError, match=f"'mine' of set cannot be flipped: it has {why}"):
        flip(Template("set", "mine", jinja))


def test_flipping_changes_no_target_or_choice_on_real_rows(shared):
    tasks = mixture_tasks("flipped_train")
    for part in require_tasks(tasks, None, Source(shared / "data"), skip_missing=True).found:
        direct = dataclasses.replace(part.task, variant="direct")
        for index in range(5):
            prompts = [task.render(part.rows.read(index), index) for task in (part.task, direct)]
            assert prompts[0] is None or prompts[0].target in prompts[0].choices
            assert len({prompt and (prompt.target, prompt.choices) for prompt in prompts}) == 1


def test_text_and_scores_match_the_authors(shared):
    references = read_lines(shared / "reference/flipped.flan-t5-small.jsonl")
    asked = {(reference["dataset"], reference["template"]) for reference in references}
    tasks = [task.name for task in catalog_tasks() if (task.dataset.name, task.template.name) in asked]
    results = t0x.evaluate("google/flan-t5-small", tasks, data_dir=shared / "data", limit=1, method="flipped")
    predictions = {(p.dataset, p.split, p.template): p for p in results.predictions}
    for reference in references:
        own = predictions[reference["dataset"], reference["split"], reference["template"]]
        assert (own.input, own.instruction) == (f"input: {reference['masked']}\n output: ", reference["instruction"])
        assert own.scores == pytest.approx(reference["scores"], abs=1e-2)


@pytest.mark.parametrize(("name", "datasets"), [("flipped_train", 20), ("flipped_train_8", 8), ("flipped_train_4", 4)])
def test_a_dataset_weighs_its_capped_size_whatever_its_templates(name, datasets):
    weights = Counter()
    for task in mixture_tasks(name):
        weights[task.dataset] += training_rate(task)
    assert len(weights) == datasets
    assert weights == pytest.approx({dataset: min(dataset.train_size, 500_000) for dataset in weights})


def test_the_papers_mixture_has_its_140_templates_less_those_it_names(run):
    assert [len(mixture_tasks(f"{variant}_train")) for variant in ("flipped", "channel", "direct")] == [137, 140, 140]
    errors = run("prompts", "list", "flipped_train")[2]
    assert errors.count("cannot be flipped") == 3
    assert "'no_prompt_id' of quail" in errors


_WIQA = {"question_para_step": ["a"], "question_stem": "s", "answer_label": "more", "answer_label_as_choice": "A"}
_WIQA |= {"choices": {"text": ["more", "less", "no effect"], "label": list("ABC")}}
_QUARTZ = {"para": "p", "question": "q _____", "choices": {"text": ["a", "b"], "label": ["A", "B"]}, "answerKey": "B"}


@pytest.mark.parametrize(
    ("dataset", "row"),
    [
        ("amazon_polarity", {"title": "t", "content": "c", "label": 1}),
        ("app_reviews", {"package_name": "p", "review": "r", "star": 5}),
        ("dbpedia_14", {"title": "t", "content": "c", "label": 13}),
        ("imdb", {"text": "t", "label": 0}),
        ("quarel", {"question": "q", "answer_index": 1, "world_literals": {"world1": ["a"], "world2": ["b"]}}),
        ("quartz", _QUARTZ),
        ("wiqa", _WIQA | {"metadata_question_type": "INPARA_EFFECT"}),
        (
            "wiqa",
            _WIQA
            | {
                "metadata_question_type": "EXOGENOUS_EFFECT",
                "answer_label": "no_effect",
                "answer_label_as_choice": "C",
            },
        ),
        ("yelp_review_full", {"text": "t", "label": 4}),
    ],
)
def test_every_task_of_the_papers_mixture_gives_examples(dataset, row):
    """An empty task would stop t0x's trainer, and end a SeqIO mixture in silence."""
    tasks = [task for task in mixture_tasks("flipped_train") if task.dataset.name == dataset]
    assert tasks
    assert [
        task.name for task in tasks if not visit(TaskRows(task, "train", Rows(1, lambda _: row)), 0, 0, shuffle=False)
    ] == []


def test_the_wrong_label_is_uniform_and_drawn_at_each_visit():
    [part] = require_tasks(find_tasks("sciq_Direct_Question_flipped"), "train", Source(SAMPLE)).found
    visited = [visit(part, epoch * part.rows.count, 0, shuffle=False) for epoch in range(600)]
    counts = Counter(example.wrong_answer for example in visited)
    assert counts.keys() == {"helium", "neon", "argon"}
    assert min(counts.values()) > 160


@pytest.mark.parametrize("length", range(14, 40, 3))
def test_shortening_keeps_the_label_the_sentinels_and_short_fields(length):
    vocabulary = Vocabulary.from_file(t5_vocabulary_file())
    prompt = Prompt(
        composed("<extra_id_0>{}<extra_id_1>B<extra_id_2>".format, "A " * 50), "", ("C", "D E"), spans=("x", "y", "z")
    )
    pairs = [T5Encoding(vocabulary, FeatureLengths(inputs=length)).pair(prompt, c, "flipped") for c in prompt.choices]
    kept = "A " * pairs[1].context.count(71)
    for pair, choice in zip(pairs, prompt.choices, strict=True):
        assert pair.context == (
            *vocabulary.encode(f"input: <extra_id_0>{kept}<extra_id_1>B<extra_id_2> output: {choice}"),
            1,
        )
    assert (len(pairs[1].context), pairs[1].truncated) == (length, True)


def test_unlikelihood_by_hand():
    logits = jnp.log(jnp.array([[[0.25, 0.75], [0.6, 0.4]]] * 2))
    losses = token_losses(logits, jnp.array([[1, 0]] * 2), jnp.array([False, True]), z_loss=0.0)
    np.testing.assert_allclose(losses, [[0.287682, 0.510826], [1.347074, 0.891598]], rtol=1e-5)  # -ln .75 .6 .26 .41


def test_unlikelihood_is_finite_where_the_model_is_certain():
    def loss(logits):
        return token_losses(logits, jnp.array([[0, 1]]), jnp.array([True]), 0.0)

    logits = jnp.array([[[1e4, -1e4]] * 2])
    np.testing.assert_allclose(loss(logits), [[math.log(100), -math.log(1.01)]], rtol=1e-5)
    assert np.isfinite(jax.grad(lambda x: loss(x).sum())(logits)).all()


def test_the_packed_objective_is_the_papers_mean_over_examples(tiny):
    examples = [
        Example((5, 6, 7), (8, 9, 1), (5, 6, 4, 4), (8, 9, 1)),
        Example((9,), (3, 1), (8,), (3, 1)),
        Example((2,), (1,)),
    ]
    settings = TrainSettings(
        model_dir="", mixture_or_task_name="", batch_size=2, loss_normalizing_factor="AVERAGE_PER_SEQUENCE",
        task_feature_lengths={"inputs": 16, "targets": 8},
    )  # fmt: skip
    batches = split_batch([examples[:2], examples[2:]], RowShape(settings.task_feature_lengths), settings)
    total = sum(loss_of(tiny.params, tiny.network(), batch) for batch in batches)

    def probabilities(inputs, targets):
        return np.exp(slow_t5.log_probabilities(tiny, inputs, targets)[range(len(targets)), targets])

    likelihood = sum(-np.log(probabilities(*example[:2])).mean() for example in examples)
    unlikelihood = sum(-np.log(1.01 - probabilities(*example[2:4])).mean() for example in examples[:2])
    assert total == pytest.approx((likelihood + 3 * unlikelihood) / 3, rel=1e-5)


@pytest.mark.parametrize(("variant", "weight"), [("flipped", 3), ("channel", 0), ("direct", 3)])
def test_each_variant_trains_and_evaluates(tiny_folder, tmp_path, variant, weight):
    summary = t0x.finetune(
        "experiments/flipped_small.gin", model_dir=tmp_path, initial_checkpoint_path=tiny_folder, data_dir=SAMPLE,
        mixture_or_task_name=f"sciq_{variant},rotten_tomatoes_{variant}", unlikelihood_weight=weight, train_steps=8,
        task_feature_lengths={"inputs": 128, "targets": 64}, learning_rate=0.01, dropout_rate=0, eval_sample=4,
        eval_tasks="sciq_Direct_Question", eval_method=variant.replace("direct", "rank"),
    )  # fmt: skip
    assert summary.validation[-1]["loss"] < summary.validation[0]["loss"]
    assert {"unlikelihood" in line for line in read_lines(tmp_path / "metrics.jsonl")} == {weight > 0}


def test_channel_scores_the_prompt_given_the_label(tiny):
    [line] = t0x.evaluate(tiny, "super_glue_rte_GPT_3_style", data_dir=SAMPLE, limit=1, method="channel").predictions
    tokens = {text: (*tiny.vocabulary.encode(text), 1) for text in (line.input, *line.choices)}
    assert line.scores == pytest.approx(
        [slow_t5.log_likelihood(tiny, tokens[c], tokens[line.input]) for c in line.choices], rel=1e-5
    )


def test_label_words_replace_whole_words_in_the_last_sentence_or_span():
    direct = Prompt("No, said Ann. Is the pronoun right, yes or no?", "No", ("Yes", "No"))
    swapped = Prompt("No, said Ann. Is the pronoun right, agree or differ?", "Differ", ("Agree", "Differ"))
    assert swap_labels(direct, ["agree", "differ"]) == swapped
    assert swap_labels(direct, ["no", "yes"]).input.endswith("no or yes?")
    masked = Prompt("<extra_id_0>No<extra_id_1>", "No", ("Yes", "No"), spans=("Yes: ", "Yes or no?"))
    assert swap_labels(masked, ["agree", "differ"]).spans == ("Yes: ", "Agree or differ?")


def test_label_generalisation_reports_macro_f1(run, tiny_folder, tmp_path):
    flags = ["eval", "--model", tiny_folder, "--tasks=super_glue/rte", "--data_dir", SAMPLE, "--method=flipped"]
    status, out, _ = run(*flags, "--label_words=agree,differ", "--output_dir", tmp_path)
    results = t0x.load_results(tmp_path)
    assert (status, "macro_f1" in out) == (0, True)
    assert {tuple(p.choices) for p in results.predictions} == {("Agree", "Differ")}
    for task, (_, own) in zip(results.tasks, itertools.groupby(results.predictions, lambda p: p.template), strict=True):
        pairs = Counter((p.target, p.prediction) for p in own)
        wrong = pairs[0, 1] + pairs[1, 0]
        assert task.macro_f1 == pytest.approx(50 * sum(2 * pairs[c, c] / (2 * pairs[c, c] + wrong) for c in (0, 1)))
    assert "but 3 label words were given" in run(*flags, "--label_words=a,b,c")[2]


def test_channel_gives_the_prompt_the_longer_length():
    settings = resolve(EvalSettings, ["runs/eval.gin"], overrides={"model": "", "method": "channel"})
    assert settings.task_feature_lengths == FeatureLengths(inputs=256, targets=1024)
    assert (
        EvalSettings(
            model="", tasks="", method="channel", task_feature_lengths={"inputs": 9}
        ).task_feature_lengths.targets
        == 1024
    )
