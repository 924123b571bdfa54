"""What the beam searches of transformers and of T5X give for tiny random models on our sample rows.

`python -m tests.beam_answers T5X_CHECKOUT > tests/beam_answers.json` needs PyTorch, and reads two of T5X's files.
"""

import collections
import functools
import importlib
import json
import sys
import tempfile
import types
from pathlib import Path

import jax
import numpy as np

from t0x.checking import slow_t5
from tests import slow_causal
from tests.support import SAMPLE, read_lines, tiny_model, write_huggingface

LIMIT = 12
# The rule, the model, the beams and the length penalty.
CASES = [
    *(("transformers", kind, 4, None) for kind in ("t5", "gpt2", "llama")),
    ("transformers", "t5", 2, 0.0),
    ("transformers", "llama", 3, 0.9),
    ("t5x", "t5", 4, None),
    ("t5x", "t5", 1, None),
    ("t5x", "t5", 3, 1.3),
    ("early_stopping", "t5", 4, None),
]
# Each character is a token.
CONTEXTS = [
    tuple(row["text"].encode()[: 6 + 5 * n])
    for n, row in enumerate(read_lines(SAMPLE / "rotten_tomatoes/validation.jsonl"))
]


def write_model(kind, folder):
    return write_huggingface(tiny_model(), folder) if kind == "t5" else slow_causal.write_model(kind, folder)


def by_transformers(kind, beams, penalty, eos, **options):
    import torch

    from benchmarks.contestants.pytorch import load

    with tempfile.TemporaryDirectory() as folder:
        model = load(str(write_model(kind, Path(folder))), torch.float32)
    options |= {"num_beams": beams, "num_return_sequences": beams, "eos_token_id": eos, "pad_token_id": eos}
    options |= {"decoder_start_token_id": 0} if kind == "t5" else {}
    options |= {} if penalty is None else {"length_penalty": penalty}
    for context in map(torch.tensor, CONTEXTS):
        output = model.generate(
            context[None], attention_mask=torch.ones_like(context[None]), max_new_tokens=LIMIT, output_scores=True,
            return_dict_in_generate=True, **options,
        )  # fmt: skip
        yield output.sequences[:, 1 if kind == "t5" else len(context) :].tolist(), output.sequences_scores.tolist()


def by_t5x(kind, beams, penalty, eos):
    package = sys.modules["t5x"] = types.ModuleType("t5x")  # Its own `__init__` needs much more.
    package.__path__ = [str(Path(sys.argv[1], "t5x"))]
    decoding, model = importlib.import_module("t5x.decoding"), tiny_model()
    for context in CONTEXTS:

        def slow(sequences, index, context=context):
            targets = ([*tokens[1 : index + 1], 0] for tokens in np.asarray(sequences))
            return np.float32([slow_t5.log_probabilities(model, context, own)[-1] for own in targets])

        def step(state, slow=slow):
            logits = jax.ShapeDtypeStruct((beams, model.config.vocab_size), np.float32)
            return jax.pure_callback(slow, logits, state.sequences, state.cur_index), state.cache

        options = {} if penalty is None else {"alpha": penalty}
        [texts], [scores] = decoding.beam_search(np.zeros((1, LIMIT), np.int32), {}, step, eos, beams, **options)
        count = int((scores > -1e6).sum())  # The best is last, and those that never finished are fillers.
        yield texts[::-1][:count].tolist(), scores[::-1][:count].tolist()


def answers(rule, kind, beams, penalty):
    """A random model seldom ends its text, so the token that is in most of its texts stands for EOS."""
    counts = collections.Counter(x for texts, _ in by_transformers(kind, 2, None, 1) for x in set(texts[0][1:]))
    [(eos, _)] = counts.most_common(1)
    search = by_t5x if rule == "t5x" else functools.partial(by_transformers, early_stopping=rule == "early_stopping")
    rows = search(kind, beams, penalty, eos)
    outputs = [
        [[text[: [*text, eos].index(eos) + 1], round(score, 4)] for text, score in zip(*row, strict=True)]
        for row in rows
    ]
    return {"eos": eos, "outputs": outputs}


if __name__ == "__main__":
    print("[\n" + ",\n".join(json.dumps(answers(*case), separators=(",", ":")) for case in CASES) + "\n]")
