"""The ways of asking a model. Each turns a question into tokens, and the model's answer into details."""

import dataclasses
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from t0x.errors import T0xError
from t0x.evaluation.settings import EvalSettings
from t0x.evaluation.shots import shots_that_fit, with_shots
from t0x.prompts.flipping import instruction_text
from t0x.prompts.letters import ANSWER_CUE, letters_for, option_orders, with_lettered_options
from t0x.prompts.template import Prompt
from t0x.scoring.request import Score
from t0x.tasks.catalog import Dataset, Role
from t0x.tasks.questions import Question
from t0x.tasks.task import as_text
from t0x.tokens.encoding import Encoding, Pair

Details = dict[str, Any]  # Optional fields of a `Prediction`.


class Posed(NamedTuple):
    input: str
    pairs: list[Pair]  # One for each choice, in order; then any further sets of one for each choice.
    details: Callable[[Sequence[Any]], Details] = lambda _: {}  # From the pairs' scores, or from generated tokens.
    limit: int = 0  # How many tokens to generate after the one pair's context, in place of scoring.
    unknown_tokens: int = 0


def pose(question: Question, dataset: Dataset, encoding: Encoding, settings: EvalSettings) -> Posed:
    is_last_word = settings.method == "generate" and dataset.role & Role.LAST_WORD and not settings.unlabelled
    posed = (last_word if is_last_word else _METHODS[settings.method])(question, encoding, settings)
    own = {tokens for pair in posed.pairs[: len(question.choices) or 1] for tokens in pair[:2]}
    return posed._replace(unknown_tokens=sum(map(encoding.unknown_tokens, own)))


def rank(question: Question, encoding: Encoding, settings: EvalSettings) -> Posed:
    """P(choice | prompt)."""
    shots = _plain_shots(question, lambda text: encoding.fits(text, question.choices))
    texts = [with_shots(shots, question.prompt.input), *[ANSWER_CUE] * (settings.normalization == "unconditional")]
    prompts = [dataclasses.replace(question.prompt, input=text) for text in texts]

    def details(scores: Sequence[Score]) -> Details:
        unconditional = tuple(score.log_likelihood for score in scores[len(question.choices) :])
        return _shot_counts(question, shots) | {"unconditional_scores": unconditional or None}

    return Posed(
        texts[0], [encoding.pair(prompt, choice) for prompt in prompts for choice in question.choices], details
    )


def channel(question: Question, encoding: Encoding, settings: EvalSettings) -> Posed:
    """P(prompt | choice)."""
    return Posed(
        question.prompt.input, [encoding.pair(question.prompt, choice, "channel") for choice in question.choices]
    )


def flipped(question: Question, encoding: Encoding, settings: EvalSettings) -> Posed:
    """P(instruction | instance, choice)."""
    pairs = [encoding.pair(question.prompt, choice, "flipped") for choice in question.choices]
    before_label, _ = as_text(question.prompt, "", "flipped")
    return Posed(before_label, pairs, lambda _: {"instruction": instruction_text(question.prompt.spans)})


def mcp(question: Question, encoding: Encoding, settings: EvalSettings) -> Posed:
    """P(letter | prompt with lettered options), for the given order of options and, for PPA, for others."""
    choices, letters = question.choices, letters_for(len(question.choices))
    orders = [tuple(range(len(choices)))]
    if settings.ppa:
        orders = option_orders(
            len(choices), settings.max_orders, random.Random(f"{settings.random_seed}/{question.row}")
        )
    asked = [with_lettered_options(question.prompt.input, [choices[index] for index in order]) for order in orders]
    shots = shots_that_fit(list(map(_answered, question.shots)), asked[0], lambda text: encoding.fits(text, letters))
    pairs = [encoding.letter_pair(with_shots(shots, text), letter) for text in asked for letter in letters]
    for letter, pair in zip(letters, pairs, strict=False):
        if len(pair.continuation) != 1:
            raise T0xError(
                f"its {len(letters)} options need the letter {letter}, which is not one token for this model"
            )

    def details(scores: Sequence[Score]) -> Details:
        by_order = [scores[start : start + len(letters)] for start in range(0, len(scores), len(letters))]
        picks = Counter(order[_best(own)] for order, own in zip(orders, by_order, strict=True))
        best = _best(by_order[0])
        return _shot_counts(question, shots) | {
            "letter_mass": sum(math.exp(score.log_likelihood) for score in by_order[0]),
            "top_token_is_letter": by_order[0][best].is_greedy,
            "agreement": max(picks.values()) / len(orders) if settings.ppa else None,
        }

    return Posed(with_shots(shots, asked[0]), pairs, details)


def generate(question: Question, encoding: Encoding, settings: EvalSettings, limit: int | None = None) -> Posed:
    """The greedy answer, which is right if it is the target's very text."""
    prompt, limit = question.prompt, limit or settings.task_feature_lengths.targets
    shots = _plain_shots(question, lambda text: not encoding.start(text, limit)[2])
    text = with_shots(shots, prompt.input)
    context, allowed, is_cut = encoding.start(text, limit)

    def details(tokens: Sequence[int]) -> Details:
        answer = encoding.answer(tokens)
        return _shot_counts(question, shots) | {
            "prediction": answer,
            "credits": ((prompt.credits or {prompt.target: 1.0}).get(answer, 0.0),) if prompt.target else None,
            "unfinished": not encoding.is_finished(tokens) or None,
        }

    return Posed(text, [Pair(context, (), is_cut)], details, allowed)


def last_word(question: Question, encoding: Encoding, settings: EvalSettings) -> Posed:
    """LAMBADA's usual rule: right if the greedy answer begins with the target's tokens."""
    wanted = encoding.answer_tokens(question.prompt.input, question.prompt.target)
    posed = generate(question, encoding, settings, len(wanted) + 1)  # One more, to see whether the word has ended.

    def details(tokens: Sequence[int]) -> Details:
        is_right = tuple(tokens[: len(wanted)]) == wanted
        return posed.details(tokens) | {"credits": (float(is_right),), "unfinished": None}

    return posed._replace(details=details)


_METHODS: dict[str, Callable[[Question, Encoding, EvalSettings], Posed]] = {
    method.__name__: method for method in (rank, channel, flipped, mcp, generate)
}


def _plain_shots(question: Question, fits: Callable[[str], bool]) -> Sequence[str]:
    return shots_that_fit([f"{shot.input} {shot.target}" for shot in question.shots], question.prompt.input, fits)


def _answered(shot: Prompt) -> str:
    options = shot.choices or ()
    return f"{with_lettered_options(shot.input, options)} {letters_for(len(options))[shot.target_index]}"


def _best(scores: Sequence[Score]) -> int:
    return max(range(len(scores)), key=lambda index: scores[index].log_likelihood)


def _shot_counts(question: Question, kept: Sequence[str]) -> Details:
    return {"shots": len(kept), "shots_dropped": len(question.shots) - len(kept)} if question.shots else {}
