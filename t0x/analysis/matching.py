"""Which choice of one prompt means the same as which choice of another.

Neither words nor places can be trusted: one prompt says "No, Yes" where another says "True, False", and a third asks
the opposite question in the same words. So a rule is accepted only if it takes the gold answer of one prompt to that of
the other on every row. It is one rule for all rows, and so tells nothing of any row's label.
"""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from t0x.evaluation.predictions import Prediction

# For each of the first prompt's choices, its place among the second's. None if the rule does not fit these choices.
Rule = Callable[[Sequence[str], Sequence[str]], list[int] | None]
Keys = Callable[[Sequence[str]], Sequence[Hashable]]
Pairs = Sequence[tuple[Prediction, Prediction]]  # Each of one labelled row.


def find_rule(pairs: Pairs) -> Rule | None:
    return next((rule for rule in _rules(pairs) if all(_keeps_gold(rule, *pair) for pair in pairs)), None)


def _rules(pairs: Pairs) -> Iterator[Rule]:
    yield _by_text
    yield _learnt(pairs, lambda choices: range(len(choices)))
    # Words that differ from row to row would only be learnt by heart.
    if len({(frozenset(first.choices), frozenset(second.choices)) for first, second in pairs}) == 1:
        yield _learnt(pairs, tuple)


def _keeps_gold(rule: Rule, first: Prediction, second: Prediction) -> bool:
    """Texts are compared, since a row may have several gold answers, or the same choice twice."""
    if len(first.choices) != len(second.choices) or (order := rule(first.choices, second.choices)) is None:
        return False
    pairs = zip(first.choices, (second.choices[place] for place in order), strict=True)
    return any(one in first.target_texts and other in second.target_texts for one, other in pairs)


def _by_text(first: Sequence[str], second: Sequence[str]) -> list[int] | None:
    if first == second:
        return list(range(len(first)))
    ours, theirs = (sorted((text.casefold(), text, at) for at, text in enumerate(own)) for own in (first, second))
    if [key for key, *_ in ours] != [key for key, *_ in theirs]:
        return None
    return [place for _, place in sorted((one[-1], other[-1]) for one, other in zip(ours, theirs, strict=True))]


def _learnt(pairs: Pairs, keys: Keys) -> Rule:
    """Each place or word of the first prompt goes with the one that is most often gold together with it."""
    together = Counter(tuple(keys(one.choices)[int(one.target or 0)] for one in pair) for pair in pairs)
    return functools.partial(_by_keys, keys, {ours: theirs for (ours, theirs), _ in reversed(together.most_common())})


def _by_keys(
    keys: Keys, partners: Mapping[Hashable, Hashable], first: Sequence[str], second: Sequence[str]
) -> list[int] | None:
    """One choice that was never gold goes with the one that is left over. Two could go either way."""
    places = {key: place for place, key in enumerate(keys(second))}
    order = [places.get(partners.get(key)) for key in keys(first)]
    left = set(range(len(second))).difference(order)
    if len(first) != len(second) or len(left) != order.count(None) or len(left) > 1:
        return None
    return [min(left) if place is None else place for place in order]
