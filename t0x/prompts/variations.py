"""Changes to a prompt's choices that should not change a good model's answer."""

import dataclasses
import functools
import random
import re
from collections.abc import Callable, Sequence

from t0x.errors import T0xError
from t0x.prompts.template import Prompt
from t0x.prompts.text import composed

_LAST_SENTENCE = re.compile(r"(.*[.!?]\s+|)(.+)", re.DOTALL)


def swap_labels(prompt: Prompt, words: Sequence[str]) -> Prompt:
    """Puts a word in place of each choice, and of its mentions in the last instruction span or sentence."""
    choices = prompt.choices or ()
    if len(words) != len(choices):
        raise T0xError(
            f"it has the {len(choices)} choices {', '.join(choices)}, but {len(words)} label words were given"
        )
    substitutes = dict(zip(choices, words, strict=True))
    for case in (str.capitalize, str.lower):
        substitutes |= {case(choice): case(word) for choice, word in zip(choices, words, strict=True)}
    # Whole words only, or "no" would be found in "pronoun".
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(substitutes, key=len, reverse=True)))})(?!\w)")

    def swap(text: str) -> str:
        return pattern.sub(lambda match: substitutes[match[0]], text)

    swapped = _with_choices(prompt, [substitutes[choice] for choice in choices])
    if prompt.spans:
        return dataclasses.replace(swapped, spans=(*prompt.spans[:-1], swap(prompt.spans[-1])))
    in_last_sentence = functools.partial(_LAST_SENTENCE.sub, lambda match: match[1] + swap(match[2]))
    return dataclasses.replace(swapped, input=composed(in_last_sentence, prompt.input))


def strong_shuffle(prompt: Prompt, generator: random.Random) -> Prompt:
    """Shuffles until the answer has left its place, so that remembering the place is no help."""
    choices = list(prompt.choices or ())
    place = choices.index(prompt.target)
    while len(set(choices)) > 1 and choices[place] == prompt.target:
        generator.shuffle(choices)
    return dataclasses.replace(prompt, choices=tuple(choices))


def corrupt(prompt: Prompt, kind: str, generator: random.Random) -> Prompt:
    # Copies of a choice stay copies.
    corrupted = {choice: _CORRUPTIONS[kind](choice, generator) for choice in prompt.choices or ()}
    return _with_choices(prompt, [corrupted[choice] for choice in prompt.choices or ()])


def _random_case(text: str, generator: random.Random) -> str:
    return "".join(generator.choice((character.lower(), character.upper())) for character in text)


def _random_spaces(text: str, generator: random.Random) -> str:
    def split(word: str) -> str:
        place = generator.randint(0, len(word))
        return f"{word[:place]} {word[place:]}"

    return " ".join(split(word) if len(word) >= 3 else word for word in text.split())


_CORRUPTIONS: dict[str, Callable[[str, random.Random], str]] = {"caps": _random_case, "space": _random_spaces}


def _with_choices(prompt: Prompt, choices: Sequence[str]) -> Prompt:
    credits = prompt.credits and {
        new: prompt.credits[old] for old, new in zip(prompt.choices or (), choices, strict=True)
    }
    target = prompt.target and choices[prompt.target_index]
    renamed = dict(zip(prompt.choices or (), choices, strict=True))
    references = tuple(renamed.get(reference, reference) for reference in prompt.references)
    return dataclasses.replace(prompt, choices=tuple(choices), target=target, credits=credits, references=references)
