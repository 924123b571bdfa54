"""Which of the catalog's datasets the well-known published models were trained on."""

import re

from t0x.tasks.catalog import Role, datasets_with


def _names(role: Role) -> list[str]:
    return [dataset.name for dataset in datasets_with(role)]


_T0 = r"(bigscience[-_]+)?T0"
# By a pattern for the whole of a model's name.
_TRAINED_ON = {
    # The Flan collection (flan/v2 in google-research/FLAN) has the datasets of T0++, and those that T0 held out.
    # A model with Flan-T5 inside its name was tuned from it.
    r".*flan[-_](t5[-_](small|base|large|xl|xxl)|ul2).*": [
        *_names(Role.T0 | Role.T0_PLUS | Role.T0_PLUS_PLUS | Role.HELD_OUT),
        *("bigbench/strategyqa", "commonsense_qa", "lambada", "winogrande/winogrande_xs"),
    ],
    # The first T5 had supervised tasks in its pretraining, which its model card lists. T5 1.1 had none.
    r"(google[-_]t5[-_]+)?t5[-_](small|base|large|3b|11b)": [
        *("glue/mrpc", "glue/qqp"),
        *(f"super_glue/{name}" for name in ("boolq", "cb", "copa", "multirc", "record", "rte", "wic")),
    ],
    rf"{_T0}(_3B|_single_prompt|_original_task_only)?": _names(Role.T0),
    rf"{_T0}p": _names(Role.T0 | Role.T0_PLUS),
    rf"{_T0}pp": _names(Role.T0 | Role.T0_PLUS | Role.T0_PLUS_PLUS),
    # xP3 (data/xp3 in bigscience-workshop/bigscience) has those of T0++. Of T0's held-out datasets it keeps only WiC.
    r"(bigscience[-_]+)?mt0-(small|base|large|xl|xxl)(-mt)?": [
        *set(_names(Role.T0 | Role.T0_PLUS | Role.T0_PLUS_PLUS)).difference(_names(Role.HELD_OUT)),
        "super_glue/wic",
    ],
}


def model_name(location: str) -> str:
    """The last part of a Hub id or a path, but for a checkpoint's step or a revision in the Hub's cache."""
    folder = re.sub(r"/(checkpoint_\d+|snapshots/\w+)$", "", location.rstrip("/"))
    return folder.rpartition("/")[2].removeprefix("models--")


def known_training(location: str) -> tuple[str, ...]:
    """The datasets in the training of the model with this Hub id or path. It is empty if that is not known."""
    name = model_name(location)
    return next((tuple(sorted(own)) for key, own in _TRAINED_ON.items() if re.fullmatch(key, name, re.IGNORECASE)), ())
