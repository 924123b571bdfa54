"""What can be known of the training rows before the weights load: which are refused, and what the others lose."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from t0x.prompts.template import Prompt, RenderError
from t0x.runtime.progress import shown
from t0x.settings import FeatureLengths
from t0x.tasks.conversations import Conversation
from t0x.tasks.source import TaskRows
from t0x.tasks.task import Direction
from t0x.tokens.encoding import Encoding
from t0x.training.pipeline.mixing import blaming, fitted, visit

OWN_PROMPTS = 50_000  # All of a user's rows are checked, unless they far outnumber a run's examples and this.

_LEAST_OWN_ROWS = 200
_CATALOG_PROMPTS, _LEAST_CATALOG_ROWS = 500, 2  # These only inform the notes.
_FEW_CHARACTERS = 3


def check_examples(
    parts: Sequence[TaskRows], encoding: Encoding | None, own_prompts: int = OWN_PROMPTS
) -> dict[str, Counter[str]]:
    """Raises for a user's row that evaluation would refuse. Counts, by dataset and split, what is cut or lost.

    `own_prompts` is how many to check of all the user's tasks together.
    """
    own = sum(part.task.is_strict for part in parts)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for part in parts:
        if part.task.is_strict:
            most = max(_LEAST_OWN_ROWS, own_prompts // own)
        else:
            most = max(_LEAST_CATALOG_ROWS, _CATALOG_PROMPTS // (len(parts) - own))
        for index in shown(part.rows.spread(most), f"Checking {part.task.name}", "row", delay=5):
            if (found := visit(part, index, 0, shuffle=False)) and encoding:
                is_long = _is_only_too_long(found.prompt, part.task.direction, encoding)
                prompt = found.prompt if is_long else fitted(part, found, encoding)
                with blaming(part, found.row):
                    losses = _losses(prompt, found.answer, part.task.direction, encoding)
                counts[f"{part.task.dataset.name} {part.split}"].update(losses | ({"inputs": 1} if is_long else {}))
    return counts


def _is_only_too_long(prompt: Prompt, direction: Direction, encoding: Encoding) -> bool:
    """Whether shortening is sure to make it usable. Finding where to cut would take ten times as long."""
    answers = prompt.choices or [prompt.target]
    if not prompt.cut_to or direction == "flipped" or encoding.fits(prompt.input, answers, direction):
        return False
    if encoding.lost_characters(prompt.input) > _FEW_CHARACTERS or encoding.why_unusable(prompt, bool(prompt.choices)):
        return False
    try:
        return bool(shortest := prompt.cut_to(1)) and encoding.fits(shortest or "", answers, direction)
    except RenderError:
        return False


def _losses(prompt: Prompt, answer: str, direction: Direction, encoding: Encoding) -> dict[str, int]:
    is_cut = encoding.training_pair(prompt, answer, direction).truncated
    target = is_cut and direction == "direct" and encoding.training_pair(Prompt("a", answer), answer).truncated
    earlier = [prompt.turns[at][1] for at in sorted(prompt.learnt)[:-1]] if isinstance(prompt, Conversation) else []
    return {
        "examples": 1,
        "inputs": prompt.cut_a_field or (is_cut and not (target and encoding.fits(prompt.input, [answer]))),
        "targets": target or any(encoding.training_pair(Prompt("a", own), own).truncated for own in earlier),
        "characters": encoding.lost_characters(prompt.input) + encoding.lost_characters(answer),
    }


def notes(counts: dict[str, Counter[str]], lengths: FeatureLengths) -> Iterator[str]:
    """A sentence for each kind of loss, which names the datasets that suffer it most."""

    def listing(kind: str, unit: str = "") -> str:
        names = sorted((x for x in counts if counts[x][kind]), key=lambda x: -counts[x][kind] / counts[x]["examples"])
        shown = [f"{x} ({counts[x][kind]:,} {unit or 'of'} {counts[x]['examples']:,})" for x in names[:5]]
        return ", ".join(shown) + f" and {len(names) - 5} more" * (len(names) > 5)

    for kind, length in lengths.model_dump().items():
        if names := listing(kind):
            yield f"Of the examples checked, some have their {kind} cut (at most {length:,} tokens): {names}."
    if names := listing("characters", "in"):
        yield f"The examples checked have characters that the vocabulary lacks, and that are lost: {names}."
