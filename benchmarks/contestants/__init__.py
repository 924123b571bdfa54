"""t0x and its peers, each a class made from a model's name and a dtype, with some of these methods:

score(requests)                   each request's log-likelihoods
generate(starts, eos, decoding)   each start's tokens, or its samples in turn, under these settings of t0x's
train(examples, macros)           the number of tokens that it trained on

One that compiles adds the time that this took to its `compile_seconds`. One on a GPU has `peak_device_bytes`.
"""

CONTESTANTS = {
    "t0x": "ours.T0x",
    "PyTorch": "pytorch.Tuned",
    "torch.compile": "pytorch.Compiled",
    "t-zero": "pytorch.TZero",
    "lm-eval": "harness.Harness",
    "CTranslate2": "ctranslate.CTranslate2",
    "T5X": "t5x_model.T5X",
}

# In training, these take the place of those above.
TRAINERS = CONTESTANTS | {
    "t0x": "ours_training.T0x",
    "PyTorch": "pytorch_training.Tuned",
    "torch.compile": "pytorch_training.Compiled",
}
