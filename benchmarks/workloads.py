"""The tokens that every contestant gets, and the arithmetic that they need."""

from collections import defaultdict

from benchmarks.cases import Work
from benchmarks.training_workloads import for_training
from t0x.checkpoints.loading import read_model
from t0x.evaluation.examples import Unscored, make_examples
from t0x.evaluation.inference import as_requests
from t0x.evaluation.queries import make_queries
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.suite import open_suite
from t0x.scoring.decoding_settings import DECODING_SETTINGS
from t0x.scoring.prefix_tree import count_positions


def prepare(cases, data_dir, limit):
    return [
        for_training(case.model, data_dir, case.settings)
        if case.job == "train"
        else for_evaluation(case.model, data_dir, case.settings | ({"limit": limit} if limit else {}))
        for case in cases
    ]


def for_evaluation(name, data_dir, options):
    """What `t0x eval` would ask the model."""
    settings = EvalSettings(model=name, data_dir=data_dir, skip_missing=True, **options)
    model = read_model(name, settings, None)
    suite = open_suite(settings)
    encoding = model.encoding(suite.settings)
    asked = list(make_queries(make_examples(suite, encoding, Unscored()), encoding))
    if starts := [(one.query.pairs[0].context, one.query.max_tokens) for one in asked if one.query.max_tokens]:
        decoding = {name: value for name, value in options.items() if name in DECODING_SETTINGS}
        if decoding:  # A row is often repeated, and some contestants search it only once.
            starts = list(dict.fromkeys(starts))
        return Work((starts, model.vocabulary.eos, decoding), len(starts), None)
    return scoring_work(model.network(), [tuple(request) for request in as_requests(asked)], len(asked))


def scoring_work(network, requests, rows):
    """Counts the least arithmetic that t0x knows of: nothing shared is done twice, and no padding is done at all."""
    config = network.config
    if not network.has_encoder:
        pairs = {(context, choice) for context, choices in requests for choice in choices}
        body, output = network.forward_flops(2, 0), network.forward_flops(1, 1) - network.forward_flops(2, 0)
        predicted = {context + choice[:end] for context, choice in pairs for end in range(len(choice))}
        return Work((requests,), rows, count_positions(pairs) * body + len(predicted) * output)
    merged, flops = defaultdict(list), 0
    for context, choices in requests:
        merged[context] += choices
    for context, choices in merged.items():
        inputs, positions = len(context), count_positions([((0,), choice) for choice in choices])
        projected = inputs * config.head_dim * (config.emb_dim + positions)
        folded = positions * config.emb_dim * (config.head_dim + inputs)
        saved = 4 * config.num_decoder_layers * config.num_heads * max(0, projected - folded)
        flops += network.forward_flops(inputs, positions) - saved
    return Work((requests,), rows, flops)
