import dataclasses
import importlib
import json
import math
import random

import pytest
import sacrebleu

import t0x
from t0x.evaluation.aggregation import Tally, TaskResult
from t0x.evaluation.metrics import as_metrics
from t0x.evaluation.metrics.rouge import Rouge, sentence_a_line
from t0x.evaluation.predictions import Prediction
from tests.scripted import Scripted
from tests.support import SAMPLE, TINY_RUN, read_lines, write_rows

OPEN = {"name": "open", "jinja": "{{ question }} ||| {{ answer }}"}


def measured(metrics, references, answers):
    tally = Tally(as_metrics(metrics))
    for golds, answer in zip(references, answers, strict=True):
        tally.add(Prediction("", "", "", 0, "", (), (), (), golds[0], False, answer, references=golds))
    return tally.result(TaskResult("", "", "", "")).metrics


def test_text_metrics_by_hand():
    references, answers = [["a dog", "The red fox."], ["four big dogs bark loudly"]], ["red fox", "four big dogs bark"]
    found = measured("accuracy, SQuAD, Rouge", references, answers)
    assert (found["accuracy"], found["em"], found["f1"]) == (0, 50, pytest.approx(100 * (1 + 8 / 9) / 2))
    assert found["rouge1"] == pytest.approx(100 * (4 / 5 + 8 / 9) / 2)
    assert measured("BLEU", references[1:], answers[1:])["bleu"] == pytest.approx(100 * math.exp(1 - 5 / 4))
    assert measured("accuracy", references, ["The red fox.", "no"]) == {"accuracy": 50}


def test_punctuation_parts_words_only_under_trivia_qas_rule():
    assert [measured(name, [["Jay-Z"]], ["jay z"])["em"] for name in ("Squad", "Trivia QA")] == [0, 100]


def test_rouge_lsum_ignores_the_order_of_sentences_and_stemming_is_a_choice():
    found = measured("rouge", [["Cats purr. Dr. Who barks."]], ["Dr. Who barks. Cats purr."])
    assert (found["rougeLsum"], found["rougeL"]) == (100, pytest.approx(60))
    assert [measured(Rouge(stemming), [["walking"]], ["walked"])["rouge1"] for stemming in (False, True)] == [0, 100]
    lines = sentence_a_line('It rose 1.5% in the U.S. today . "Why?" said J. Doe.\nNo').split("\n")
    assert [line.strip() for line in lines if line.strip()] == [
        "It rose 1.5% in the U.S. today .", '"Why?"', "said J. Doe.", "No",
    ]  # fmt: skip


@pytest.mark.parametrize("seed", range(3))
def test_bleu_from_summed_counts_is_sacrebleus_corpus_score(seed):
    generator = random.Random(seed)

    def text():
        return " ".join(generator.choices("a b c d, e.".split(), k=generator.randint(1, 12)))

    references = [[text() for _ in range(generator.randint(1, 3))] for _ in range(30)]
    answers = [text() for _ in references]
    streams = [[golds[n] if n < len(golds) else None for golds in references] for n in range(3)]
    expected = sacrebleu.corpus_bleu(answers, streams, tokenize="intl").score
    assert measured("bleu", references, answers)["bleu"] == pytest.approx(expected)


@pytest.mark.parametrize(("dataset", "field"), [("nq_open", "answer"), ("web_questions", "answers")])
def test_a_model_that_gives_any_gold_answer_is_always_right(tiny_t5, tmp_path, dataset, field):
    rows = [{"question": f"q{n}", "url": "", field: [f"first {n}", f"second {n}", "Rome"]} for n in range(6)]
    write_rows(tmp_path, dataset, "test", rows)
    results = t0x.evaluate(Scripted(tiny_t5, lambda _: "rome."), dataset, data_dir=tmp_path, split="test")
    [result] = results.datasets
    assert (result.metric, result.median, result.iqr, result.f1) == ("em", 100, 0, 100)
    assert list(results.predictions[0].references) == rows[0][field]


def test_a_summariser_is_known_by_rouge_in_the_table_and_the_report(tiny_t5, tmp_path):
    rows = [{"id": str(n), "document": f"Report {n}.", "summary": "Prices rose again."} for n in range(3)]
    write_rows(tmp_path, "xsum", "validation", rows)
    good, poor = (
        t0x.evaluate(Scripted(tiny_t5, lambda _, text=text: text), "xsum", data_dir=tmp_path)
        for text in ("Prices rose.", "Prices fell.")
    )
    assert str(good).splitlines()[2].split()[:5] == ["xsum", "validation", "10", "rougeLsum", "80.0"]
    report = t0x.compare({"poor": poor, "good": good})
    assert report.to_pandas("accuracy").iloc[0, [2, 5, 6]].tolist() == ["rougeLsum", "40.0 (0.0)", "80.0 (0.0)"]
    assert report.to_pandas("differences")["median difference"].tolist() == pytest.approx([40])
    assert report.dot_figure().axes[0].get_ylabel() == "rougeLsum"


def test_a_difference_in_bleu_is_that_of_the_corpus(tiny_t5):
    rows = [{"question": f"q{n}", "answer": f"the cat sat on the mat {'again ' * n}today"} for n in range(5)]
    runs = [
        t0x.evaluate(Scripted(tiny_t5, lambda _, text=text: text), data=rows, templates=OPEN, metrics="BLEU")
        for text in ("the cat sat on it", "the cat sat on the mat again")
    ]
    [found] = t0x.compare(runs).to_pandas("differences").to_dict("records")
    assert found["median difference"] == pytest.approx(runs[1].datasets[0].bleu - runs[0].datasets[0].bleu)
    assert 0 < found["median low"] < found["median difference"] < found["median high"]


def test_a_difference_counts_partial_credit(tiny_t5, tmp_path):
    examples = [{"input": f"q{n}", "target_scores": {"best": 1, "fair": 0.5, "bad": 0}} for n in range(4)]
    (tmp_path / "task.json").write_text(json.dumps({"examples": examples}))
    runs = [
        t0x.evaluate(Scripted(tiny_t5, lambda _, choice, pick=pick: -(choice != pick)), data=tmp_path / "task.json")
        for pick in ("bad", "fair")
    ]
    assert t0x.compare(runs).to_pandas("differences")["mean difference"].tolist() == [50]


def test_stemming_is_recorded(tiny_t5):
    given = {"data": [{"question": "q", "answer": "walking"}], "templates": OPEN | {"metrics": ["rouge"]}}
    plain, stemmed = (t0x.evaluate(Scripted(tiny_t5, lambda _: "walked"), rouge_stemming=on, **given) for on in (0, 1))
    assert (plain.tasks[0].headline, stemmed.tasks[0].headline, stemmed.settings["rouge_stemming"]) == (0, 100, True)
    assert "rouge_stemming=True" in str(stemmed)


def test_an_unknown_metric_in_a_template_is_refused_and_promptsources_are_not(tiny_t5):
    rows, scorer = [{"question": "q", "answer": "a"}], Scripted(tiny_t5, lambda _: "a")
    for check in (t0x.check_prompts, lambda **given: t0x.evaluate("/no/model", **given)):
        with pytest.raises(t0x.T0xError, match=r"'open' of .* Unknown metric 'rogue'. Did you mean 'rouge'"):
            check(data=rows, templates=OPEN | {"metrics": ["F1", "rogue"]})
    results = t0x.evaluate(scorer, data=rows, templates=OPEN | {"metrics": ["Other", "AUC", "f1"]})
    assert results.tasks[0].metric == "f1"
    assert results.warnings == ["Some templates name metrics that t0x does not have: AUC."]


def test_a_suite_with_a_missing_dataset_says_what_its_average_is_over(tiny):
    results = t0x.evaluate(tiny, "super_glue/rte,super_glue/copa,story_cloze/2016", data_dir=SAMPLE, limit=2)
    for shown in (str(results), str(t0x.compare(results))):
        assert "average over 2 of 3" in shown
        assert "missing data: story_cloze/2016 validation" in shown


def test_a_dataset_that_lacks_its_shots_too_is_missing_once(tiny):
    results = t0x.evaluate(tiny, "sciq,rotten_tomatoes,imdb", data_dir=SAMPLE, limit=1, shots=1, skip_missing=True)
    assert "average over 2 of 3" in str(results)


def test_subjects_are_averaged_and_their_rows_pooled(tiny_t5, tmp_path):
    for subject, answers in {"anatomy": [0], "astronomy": [1, 1, 1]}.items():
        rows = [{"question": f"q{n}", "choices": list("wxyz"), "answer": a} for n, a in enumerate(answers)]
        write_rows(tmp_path, f"mmlu/{subject}", "test", rows)
    scorer = Scripted(tiny_t5, lambda _, choice: -(choice != "w"))
    lines = str(t0x.evaluate(scorer, "mmlu/anatomy,mmlu/astronomy", data_dir=tmp_path)).splitlines()
    assert [line.split() for line in lines[4:6]] == [["average", "50.0", "0.0", "50.0"], ["all", "rows", "25.0", "4"]]


class Loss(t0x.Metric):
    higher_is_better, scale = False, 1

    def score(self, prediction):
        return -prediction.scores[prediction.target]


def test_a_run_is_judged_by_its_headline_on_the_rows_of_a_plain_evaluation(tiny_folder, tmp_path):
    macros = TINY_RUN | {"initial_checkpoint_path": tiny_folder, "model_dir": tmp_path, "train_steps": 1}
    macros |= {"mixture_or_task_name": "sciq", "eval_tasks": "sciq", "eval_sample": 3, "eval_period": 1}
    summary = t0x.finetune(**macros, random_seed=5, eval_metrics=[Loss])
    plain = t0x.evaluate(
        tmp_path, "sciq", data_dir=SAMPLE, sample=3, task_feature_lengths=macros["task_feature_lengths"]
    )
    during = read_lines(tmp_path / "eval/1/predictions.jsonl")
    assert [(line["row"], line["input"]) for line in during] == [(p.row, p.input) for p in plain.predictions]
    last = summary.validation[-1]
    assert last["selection_score"] == -last["sciq validation (loss)"] < 0
    assert "sciq validation, median loss (trained on)" in str(summary)


@pytest.mark.parametrize("direction", ["channel", "flipped"])
def test_a_model_is_asked_in_its_own_direction(tiny, direction):
    model = dataclasses.replace(tiny, conventions=dataclasses.replace(tiny.conventions, direction=direction))
    given = {"tasks": "super_glue_rte_GPT_3_style", "data_dir": SAMPLE, "limit": 2}
    assert t0x.evaluate(model, **given).predictions == t0x.evaluate(tiny, method=direction, **given).predictions
    assert t0x.evaluate(model, **given).settings["input_eos"] is True
    with pytest.raises(t0x.T0xError, match="always ends a T5's inputs with EOS"):
        t0x.evaluate(model, input_eos=False, **given)
    assert t0x.evaluate(model, method="rank", **given).predictions == t0x.evaluate(tiny, **given).predictions


def test_seqio_gives_the_same_numbers_with_invalid_rows_and_several_references(tiny_t5, tmp_path, monkeypatch):
    seqio = importlib.import_module("seqio")
    importlib.import_module("seqio_tasks")
    monkeypatch.setenv("T0X_DATA_DIR", str(tmp_path))
    copa = {"premise": "It rained.", "question": "effect", "choice1": "We got wet.", "choice2": "We sang."}
    write_rows(tmp_path, "super_glue/copa", "validation", [copa | {"label": label} for label in (0, 7, 1, 0)])
    questions = [{"question": "q", "url": "", "answers": golds} for golds in (["a", "b", "Rome"], ["old Rome", "c"])]
    write_rows(tmp_path, "web_questions", "test", questions)

    def under_seqio(name, split, kind, output):
        def model(dataset, **_):
            return [(index, output) for index, _ in dataset.as_numpy_iterator()]

        evaluator = seqio.Evaluator(name, seqio.EncDecFeatureConverter(pack=False), split)
        return evaluator.evaluate(compute_metrics=True, step=0, **{kind: model})[0].result()[name]

    ranked, generated = "super_glue_copa_exercise_score_eval", "web_questions_get_the_answer"
    [ours] = t0x.evaluate(Scripted(tiny_t5, lambda *_: -1.0), ranked, data_dir=tmp_path).tasks
    assert under_seqio(ranked, "validation", "score_fn", -1.0)["accuracy"] == ours.accuracy == 50
    [ours] = t0x.evaluate(Scripted(tiny_t5, lambda _: "Rome"), generated, data_dir=tmp_path, split="test").tasks
    theirs = under_seqio(generated, "test", "predict_fn", list(tiny_t5.vocabulary.encode("Rome")))
    assert theirs == ours.metrics == pytest.approx({"em": 50, "f1": 100 * (1 + 2 / 3) / 2, "accuracy": 50})
