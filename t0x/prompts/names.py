"""What a template calls a column, whose own name may be no name in Jinja."""

import re
import unicodedata

from t0x.prompts.analysis import CHOICES
from t0x.prompts.sandbox import ENVIRONMENT

_RESERVED = {
    *"and else false False if in is none None not or self true True".split(),
    *ENVIRONMENT.globals,
    CHOICES,
}


def plain_name(column: str) -> str:
    """The same for `Review Text`, `review-text` and `review_text`. A field reads the column with its plain name."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFKC", column).casefold()).strip("_")


def name_in_templates(column: str) -> str:
    """A name that Jinja accepts, and that reads this column: `review_text`, or `_2nd_opinion` for `2nd opinion`."""
    name = column if column.isidentifier() else plain_name(column)
    return name if name.isidentifier() and name not in _RESERVED else f"_{name}"
