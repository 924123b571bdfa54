import pytest

import t0x
from t0x.checking import slow_t5
from t0x.evaluation.methods.rank import Rank
from t0x.evaluation.predictions import Prediction
from tests.support import SAMPLE


@pytest.fixture(scope="module")
def scorer(tiny):
    return t0x.Scorer(tiny)


@pytest.mark.parametrize(("name", "winner"), [("raw", 0), ("token", 1), ("character", 2), ("unconditional", 3)])
def test_each_normalization_by_hand(name, winner):
    choices, scores, tokens = ["a", "bb", "c" * 20, "d"], [-2, -4, -5, -9], [1, 4, 2, 1]
    prediction = Prediction(
        "", "", "", 0, "", choices, scores, tokens, 0, False, unconditional_scores=[-2, -4, -5, -10]
    )
    assert Rank().rerank(prediction, name).prediction == winner


def test_unconditional_scores_follow_the_bare_cue(tiny, scorer):
    results = t0x.evaluate(scorer, "super_glue/copa", data_dir=SAMPLE, cloze=True, normalization="unconditional")
    line, encode = results.predictions[0], tiny.vocabulary.encode
    expected = [slow_t5.log_likelihood(tiny, encode("Answer:"), (*encode(choice), 1)) for choice in line.choices]
    assert line.unconditional_scores == pytest.approx(expected, abs=1e-3)
    assert "normalization=unconditional" in str(results)


@pytest.mark.parametrize("name", ["token", "character"])
def test_saved_predictions_rerank_to_what_a_new_run_gives(run, scorer, tmp_path, name):
    raw = t0x.evaluate(scorer, "sciq,super_glue/copa", data_dir=SAMPLE, output_dir=tmp_path / "raw")
    direct = t0x.evaluate(scorer, "sciq,super_glue/copa", data_dir=SAMPLE, normalization=name)
    assert run("rerank", tmp_path / "raw", "--normalization", name, "--output_dir", tmp_path / name)[:2] == (
        0,
        f"{direct}\n",
    )
    assert t0x.load_results(tmp_path / name).tasks == direct.tasks != raw.tasks
    assert "no unconditional scores" in run("rerank", tmp_path / "raw", "--normalization=unconditional")[2]


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "mcp", "normalization": "token"},
        {"ppa": True},
        {"method": "flipped", "shots": 1},
        {"fixed_shots": True},
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(scorer, settings):
    with pytest.raises(t0x.T0xError, match=f"--{list(settings)[-1]} "):
        t0x.evaluate(scorer, "sciq", data_dir=SAMPLE, **settings)
