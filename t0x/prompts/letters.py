"""Multiple choice prompting: the options go in the prompt under letters (Robinson and Wingate 2022)."""

import itertools
import math
import random
import string
from collections.abc import Sequence

from t0x.errors import T0xError
from t0x.prompts.text import composed

ANSWER_CUE = "Answer:"


def letters_for(count: int) -> str:
    if count > len(string.ascii_uppercase):
        raise T0xError(f"it has {count} options, and there are only {len(string.ascii_uppercase)} letters")
    return string.ascii_uppercase[:count]


def with_lettered_options(text: str, options: Sequence[str]) -> str:
    return composed(_lettered, text, *options)


def split_off_options(text: str) -> tuple[str, str]:
    """The question, and what `with_lettered_options` added to it, if anything."""
    question, first, rest = text.partition("\nA. ")
    return (question, first + rest) if rest.endswith(ANSWER_CUE) else (text, "")


def _lettered(text: str, *options: str) -> str:
    lines = (f"{letter}. {option}" for letter, option in zip(letters_for(len(options)), options, strict=True))
    return "\n".join([text.removesuffix(ANSWER_CUE).rstrip(), *lines, ANSWER_CUE])


def option_orders(count: int, most: int, generator: random.Random) -> list[tuple[int, ...]]:
    """All orders, or a sample of about `most`. The given order comes first.

    A sample is made of whole sets of rotations, so that each option is under each letter equally often and a model
    that always gives one letter scores exactly 1/count.
    """
    if math.factorial(count) <= most:
        return list(itertools.permutations(range(count)))
    cycles = {tuple(range(count)): None}
    while len(cycles) < most // count:
        cycles[0, *generator.sample(range(1, count), count - 1)] = None
    return [cycle[turn:] + cycle[:turn] for cycle in cycles for turn in range(count)]
