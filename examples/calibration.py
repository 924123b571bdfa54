"""Contextual calibration (Zhao et al. 2021, arXiv:2102.09690), as a method of evaluation."""

import numpy as np

import t0x


class ContextualCalibration(t0x.Rank):
    """Divides each choice's probability by the one that the same prompt gives it for an input with no content."""

    supported_settings = t0x.Rank.supported_settings - {"normalization"}
    needs_template = True

    def __init__(self, content_free=("N/A", "", "[MASK]")):
        self.content_free = content_free

    def query(self, example, encoding, settings):
        if not example.input_fields:
            raise t0x.T0xError("its input prints no text field that could be left without content")
        rank = super().query
        real = rank(example, encoding, settings)
        blanks = [example.with_fields(dict.fromkeys(example.input_fields, text)) for text in self.content_free]
        blank_pairs = [pair for blank in blanks if blank for pair in rank(blank, encoding, settings).pairs]

        def read(scores):
            # A line for the real input, and then one for each content-free input.
            log_p = np.reshape([score.log_likelihood for score in scores], (-1, len(example.choices)))
            log_bias = np.logaddexp.reduce(log_p[1:]) - np.log(len(log_p) - 1)
            details = real.read(scores[: len(real.pairs)]).details  # How many shots fitted.
            return t0x.Answer(log_p[0] - log_bias, details={**details, "log_bias": log_bias.tolist()})

        return t0x.Query(real.input, [*real.pairs, *blank_pairs], read)
