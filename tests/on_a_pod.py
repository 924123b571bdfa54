"""Scores and generates as the first host of a simulated pod, with four devices a host, and prints what it moved."""

import dataclasses
import json
import re
from unittest import mock

import jax
import numpy as np

import t0x
from t0x.checking.made_up import placed, random_tokens, small_decoder, small_t5
from t0x.models.weights import by_path
from t0x.runtime import programs
from t0x.runtime.mesh import Layout, make_layout
from t0x.runtime.quiet import quietly
from t0x.runtime.teams import form_team
from t0x.scoring.strategy import team_mesh

BATCH_TOKENS = 64


def models():
    return small_t5(), small_decoder()


def answers(scorer):
    """There are more rows than slots, and they end at different steps. So slots are filled again, and then moved."""
    generator = np.random.default_rng(0)
    contexts = [(7, 8, 9) * 3 + random_tokens(generator, 6) for _ in range(21)]
    scored = scorer.score([(context, [(3, 1), (4, 1)]) for context in contexts])
    requests = [(context, 1 + number % 5) for number, context in enumerate(contexts)]
    beams = [best for (best,) in scorer.decode(requests, lambda _: False, t0x.BeamSearch(2))]
    scores = [score.log_likelihood for row in scored for score in row] + [best.score for best in beams]
    return [list(best.tokens) for best in beams], scores


def first_team(model, compute, batch_tokens):
    return form_team(compute.layout, team_mesh(model, compute, batch_tokens, 4, 2**34))


def outcome(model, replicas):
    gathering, compile_ = set(), programs.compiled

    def compiled(lowered):
        text = (program := compile_(lowered)).as_text()
        if re.search(r"all-(gather|reduce|to-all)", text):
            gathering.add(text.split()[1])
        return program

    with mock.patch("t0x.scoring.scorer.choose_team", first_team):
        model = placed(model, make_layout(devices=jax.devices()[:replicas]))
        scorer = t0x.Scorer(model, batch_tokens=BATCH_TOKENS)
    weight = by_path(model.params)[model.network().output_weight]
    on_gpus = dataclasses.replace(model.layout, target="gpu")
    copied = scorer.team.copy(weight, on_gpus, scorer.team.layout.sharding(weight.shape, ["batch"]))
    np.testing.assert_array_equal(copied, weight)  # By the way that accelerators take.
    with (
        mock.patch.object(programs, "compiled", compiled),
        mock.patch.object(Layout, "to_host", autospec=True, side_effect=Layout.to_host) as to_host,
    ):
        tokens, scores = answers(scorer.apart())
    moved = [call.args[1].nbytes for call in to_host.call_args_list]
    found = {"teams": scorer.team.count, "bytes_moved": moved, "gathering": sorted(gathering)}
    copies = {shard.data.unsafe_buffer_pointer() for shard in jax.tree.leaves(scorer._params)[0].addressable_shards}
    return found | {"copies": len(copies), "tokens": tokens, "scores": scores}


if __name__ == "__main__":
    with quietly():
        print(json.dumps([[outcome(model, replicas) for replicas in (8, 256)] for model in models()]))
