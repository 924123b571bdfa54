"""Evaluates, infers and scores from Python, and prints what came out. The tests run it on one host and on several."""

import json
import sys
from pathlib import Path
from unittest import mock

import t0x
from t0x.evaluation import examples, inference, sharing
from t0x.runtime import hosts, teams
from t0x.runtime.mesh import Layout

ROWS = [{"text": f"Is it {'very ' * (n % 3)}good {n}?", "n": n} for n in range(11)]
TEMPLATE = {
    "name": "odd",
    "jinja": "{% if n % 4 %}{{ text }} ||| {{ answer_choices[n % 2] }}{% endif %}",
    "answer_choices": "No ||| Yes",
}


class Failing(t0x.Method):
    """Ranks, and fails on one row of one host's."""

    def __init__(self, row):
        self._row, self._rank = row, t0x.Rank()

    def query(self, example, encoding, settings):
        if example.row == self._row:
            raise t0x.T0xError("it is unlucky")
        return self._rank.query(example, encoding, settings)


def outcome(model, folder, mesh=None):
    """`folder` has rows of RTE, of which some are invalid."""
    scorer = t0x.Scorer(t0x.load_model(model, mesh=mesh), batch_tokens=64)
    with mock.patch.object(teams, "_PIECE_BYTES", 20_000):
        scorer.apart()  # Which copies the weights.
    rows = {"tasks": "super_glue_rte_GPT_3_style", "data_dir": folder, "data": ROWS, "templates": TEMPLATE}
    with mock.patch.object(sharing, "_ROWS_PER_EXCHANGE", 4), mock.patch.object(inference, "CALLS_PER_CHUNK", 1):
        try:
            t0x.evaluate(scorer, method=Failing(11), output_dir=Path(folder, "results"), **rows)
        except t0x.T0xError as error:
            fault = str(error).replace(folder, "")
        hosts.from_leader(None)
        with (
            mock.patch.object(examples, "ask", wraps=examples.ask) as ask,
            mock.patch.object(t0x.Scorer, "score", autospec=True, side_effect=t0x.Scorer.score) as score,
        ):
            resumed = t0x.evaluate(scorer, method=Failing(None), output_dir=Path(folder, "results"), **rows)
    requests = [((5, 6, 7 + n), [(8, 1), (9 + n, 1)]) for n in range(3)]
    with mock.patch.object(Layout, "to_host", autospec=True, side_effect=Layout.to_host) as to_host:
        scores = scorer.score(requests)
    samples = scorer.decode([((5, 6), 3)] * 3, lambda _: False, t0x.Sampling())
    return {
        "team": [scorer.team.hosts, scorer.team.layout.replicas],
        "rendered": [call.args[1] for call in ask.call_args_list if not call.args[0].task.is_strict],
        "scored_anew": sum(len(call.args[1]) for call in score.call_args_list),
        "bytes_moved": max(call.args[1].nbytes for call in to_host.call_args_list),
        "scores": [*(p.scores for p in resumed.predictions), *([s.log_likelihood for s in row] for row in scores)],
        "exact": {
            "fault": fault,
            "rows": [(p.template, p.row, p.input, p.prediction) for p in resumed.predictions],
            "tasks": [(task.metrics, task.scored, task.skipped, task.invalid_rows) for task in resumed.tasks],
            "samples": [sample.tokens for (sample,) in samples],
        },
    }


if __name__ == "__main__":
    address, count, index = (flag.partition("=")[2] for flag in sys.argv[2:])
    hosts.join(address, int(count), int(index))
    print(json.dumps(outcome(**json.loads(sys.argv[1]))))
