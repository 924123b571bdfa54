"""A scorer whose outputs a test decides, so that results can be worked out by hand."""

import t0x
from t0x.scoring.request import Score


class Scripted(t0x.Scorer):
    """`script` gives the log-likelihood of a choice after a text, or the answer that is generated for a text."""

    def __init__(self, model, script):
        super().__init__(model)
        self.script = script

    def score(self, requests, on_progress=None):
        decode = self.model.vocabulary.decode
        return [
            [Score(self.script(decode(context), decode(choice)), len(choice), False) for choice in choices]
            for context, choices in requests
        ]

    def decode(self, requests, is_finished, decoding, on_progress=None):
        vocabulary = self.model.vocabulary
        answers = (self.script(vocabulary.decode(request[0])) for request in requests)
        return [[t0x.Generated((*vocabulary.encode(answer), vocabulary.eos))] for answer in answers]
