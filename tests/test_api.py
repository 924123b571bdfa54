import contextlib
import html
import logging
import os
import subprocess
import sys

import gin
import jax
import pandas
import pytest

import t0x
from t0x.config.resolving import resolve
from t0x.runtime.quiet import quietly
from t0x.training.settings import TrainSettings
from tests import slow_causal
from tests.support import ROOT, SAMPLE, TINY_RUN, read_lines, write_huggingface

COPA = {"tasks": "super_glue/copa", "data_dir": SAMPLE, "limit": 2}
RUN = TINY_RUN | {"mixture_or_task_name": "rotten_tomatoes", "train_steps": 2, "eval_sample": 2}
OWN_TASKS = """
import seqio
import seqio_tasks

seqio.MixtureRegistry.add("mine", ["rotten_tomatoes_Movie_Expressed_Sentiment"], default_rate=1)
"""


@contextlib.contextmanager
def compilations():
    """The names of the programs that are compiled, or fetched from the cache on disk."""
    names = []

    def note(event, _seconds, fun_name=None, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture(scope="module")
def t5_folder(tiny_t5, tmp_path_factory):
    return write_huggingface(tiny_t5, tmp_path_factory.mktemp("tiny_t5"))


@pytest.mark.parametrize(
    "settings",
    [{}, {"input_eos": True}, {"normalization": "unconditional"}, {"method": "channel"}, {"method": "mcp"}],
    ids=str,
)
def test_plain_texts_score_as_an_evaluations_rows_do(tiny_t5, settings):
    rows = read_lines(SAMPLE / "super_glue/copa/validation.jsonl")[:3]
    template = {"jinja": "{{ premise }} Why? ||| {{ answer_choices[label] }}"}
    template["answer_choices"] = "{{ choice1 }} ||| {{ choice2 }}"
    expected = t0x.evaluate(tiny_t5, data=rows, templates=[template], **settings).predictions
    texts, choices = [f"{row['premise']} Why?" for row in rows], [[row["choice1"], row["choice2"]] for row in rows]
    scored = t0x.score_choices(tiny_t5, texts, choices, **settings)
    assert scored.scores == [prediction.scores for prediction in expected]
    assert scored.best == [prediction.predicted_text for prediction in expected]


def test_a_decoder_only_model_gets_one_space_before_a_choice():
    scorer = t0x.Scorer(t0x.load_model("openai-community/gpt2"))
    encode = scorer.model.vocabulary.encode
    [expected] = scorer.score([(encode("The capital of France is"), [encode(" Rome"), encode(" Paris")])])
    scored = t0x.score_choices(scorer, "The capital of France is ", ["Rome", " Paris"])
    assert scored.scores == [tuple(score.log_likelihood for score in expected)]
    assert scored.best == ["Paris"]


def test_texts_are_not_read_as_templates_or_as_html(tiny_t5):
    text = "<b>{{ 1 + 1 }}</b> ||| no"
    scored = t0x.score_choices(tiny_t5, pandas.Series([text, "Other"], index=[7, 3]), ("a ||| b", "007"))
    table = scored.to_pandas()
    assert table[["row", "input", "choice"]].values.tolist()[:2] == [[0, text, "a ||| b"], [0, text, "007"]]
    assert table.groupby("row").probability.sum().tolist() == pytest.approx([1, 1])
    assert table[table.is_best].score.tolist() == list(map(max, scored.scores))
    assert html.escape(text) in scored._repr_html_()
    assert "007" in repr(scored)


def test_a_cut_text_is_flagged_and_a_long_table_is_abridged(tiny_t5):
    scored = t0x.score_choices(tiny_t5, ["word " * 20, *["word"] * 20], ["Yes"], task_feature_lengths={"inputs": 8})
    assert scored.to_pandas().truncated.tolist() == [True] + [False] * 20
    assert "In 1 of 21 texts" in repr(scored)
    assert repr(scored).count("Yes") == 20


@pytest.mark.parametrize(
    ("texts", "choices", "settings", "cause"),
    [
        ("Cold?", "Yes", {}, "`choices` must be a list, not str"),
        ("Cold?", {"Yes", "No"}, {}, "`choices` must be a list, not set"),
        ([], ["Yes"], {}, "`texts` must not be an empty list"),
        (pandas.DataFrame({"text": ["Cold?"]}), ["Yes"], {}, "`texts` must be a list, not DataFrame"),
        (["Cold?", float("nan")], ["Yes"], {}, "Text 1 must be a string, not float"),
        ("Cold?", [0, 1], {}, "Choice 0 of text 0 must be a string, not int"),
        ("Cold?", ["Yes", " "], {}, "Choice 1 of text 0 is empty"),
        (["Cold?", "Hot?"], [["Yes", "No"]], {}, "2 texts, but 1 lists of choices"),
        (["Cold?", "Hot?"], [["Yes"], "No"], {}, "The choices of text 1 must be a list, not str"),
        (["Cold?", "Hot?"], [["Yes"], ["是", "否"]], {}, "Cannot score text 1: .* become the same tokens"),
        ("Cold?", list("abcdefghijklmnopqrstuvwxyz0"), {"method": "mcp"}, "text 0: it has 27 options"),
        ("Cold?", ["Yes"], {"method": "flipped"}, "give `t0x.evaluate` your `data` and `templates`"),
        ("Cold?", ["Yes"], {"normalisation": "token"}, "Did you mean 'normalization'"),
        ("Cold?", ["Yes"], {"shots": 2}, "no setting 'shots'"),
    ],
)
def test_bad_texts_and_choices_are_named(tiny_t5, texts, choices, settings, cause):
    with pytest.raises(t0x.T0xError, match=cause):
        t0x.score_choices(tiny_t5, texts, choices, **settings)


def test_another_librarys_model_is_refused():
    with pytest.raises(t0x.T0xError, match=r"what `t0x\.load_model` gave, not dict"):
        t0x.evaluate({"weights": 1}, **COPA)


def test_a_model_loaded_in_bfloat16_scores_in_that(tiny_folder):
    assert t0x.evaluate(t0x.load_model(tiny_folder, dtype="bfloat16"), **COPA).settings["dtype"] == "bfloat16"


@pytest.mark.parametrize("kind", ["t5", "gpt2"])
def test_evaluating_again_compiles_nothing(kind, tiny_folder, tmp_path):
    model = t0x.load_model(tiny_folder if kind == "t5" else slow_causal.write_model(kind, tmp_path))

    def work():
        generated = t0x.evaluate(model, **COPA, method="generate", task_feature_lengths={"targets": 2})
        ranked = t0x.evaluate(model, **COPA)
        return generated.predictions, ranked.predictions, t0x.score_choices(model, "Cold?", ["Yes", "No"]).scores

    jax.clear_caches()
    with compilations() as first:
        expected = work()
    with compilations() as second:
        assert work() == expected
    assert any("DecoderLayer" in name for name in first)
    assert second == []


def test_training_again_reuses_the_step_and_forgets_the_last_runs_gin(tiny_folder, tmp_path):
    def train(name, *bindings):
        given = RUN | {"model_dir": tmp_path / name, "initial_checkpoint_path": tiny_folder}
        return t0x.finetune("runs/finetune.gin", gin_bindings=bindings, eval_tasks="super_glue/copa", **given)

    jax.clear_caches()
    with compilations() as first:
        run = train("first")
    with compilations() as later:
        faster = train("faster", "LEARNING_RATE = 0.1")
        gin.finalize()  # As a user's own gin program would, which locks it.
        again = train("again")
    assert {"jit(T5DecoderLayer_backward)", "jit(update)", "jit(T5DecoderLayer)"} <= set(first)
    assert later == []
    assert again.to_pandas().loss.tolist() == run.to_pandas().loss.tolist() != faster.to_pandas().loss.tolist()

    assert run.to_pandas().step.tolist() == [1, 2]
    assert run.to_pandas("validation").step.tolist() == [0, 2]
    assert all(part in run._repr_html_() for part in ("<table>", "step 0", "step 2", "super_glue/copa validation"))
    with pytest.raises(t0x.T0xError, match="Did you mean 'metrics'"):
        run.to_pandas("metric")


def test_one_calls_gin_folders_are_not_searched_by_the_next(tmp_path):
    def batch_size(*folders):
        given = {"model_dir": "unused"}
        return resolve(
            TrainSettings, ["mine.gin"], "PACK = False\nSHUFFLE = False", *folders, overrides=given
        ).batch_size

    for size in (1, 2):
        (folder := tmp_path / str(size)).mkdir()
        (folder / "mine.gin").write_text(f"BATCH_SIZE = {size}")
        assert batch_size(folder) == size
    with pytest.raises(t0x.T0xError, match=r"Unknown gin file 'mine\.gin'"):
        batch_size()


def test_two_seqio_runs_in_a_new_process_agree_and_show_only_progress(t5_folder, tmp_path):
    (tmp_path / "own_tasks.py").write_text(OWN_TASKS)
    given = RUN | {"data_dir": str(SAMPLE), "initial_checkpoint_path": str(t5_folder), "eval_period": 0}
    given |= {"mixture_or_task_module": "own_tasks", "mixture_or_task_name": "mine"}
    script = f"""
import logging, os, jax, t0x
first, second = (t0x.finetune(model_dir=name, **{given!r}).to_pandas().loss.tolist() for name in "ab")
print(first == second, logging.root.handlers, os.environ.get("T0X_DATA_DIR"))
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "T0X_DATA_"))}
    environment["PYTHONPATH"] = str(ROOT)
    own = ("Training:",)
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert [line for line in done.stderr.splitlines() if line.strip() and not line.startswith(own)] == [], done.stderr
    assert done.stdout == "True [] None\n"


def test_a_failed_call_leaves_the_callers_logging_as_it_was(caplog, monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    with pytest.raises(t0x.T0xError):
        t0x.finetune("no_such.gin")
    with caplog.at_level(logging.WARNING, "absl"):
        logging.getLogger("absl").warning("Mine")
    assert caplog.messages == ["Mine"]
    assert (os.environ["TF_CPP_MIN_LOG_LEVEL"], os.environ.get("TF_ENABLE_ONEDNN_OPTS")) == ("1", None)


def test_a_warning_shows_once_and_absls_not_at_all(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.delenv("TF_CPP_MIN_LOG_LEVEL")
        patch.setattr(logging.root, "handlers", [])
        patch.setattr(logging.getLogger("with_handler"), "handlers", [logging.StreamHandler()])
        with quietly():
            for name in ("with_handler.child", "bare", "absl"):
                logging.getLogger(name).warning(name)
    assert capsys.readouterr().err.split() == ["with_handler.child", "bare"]
