"""What an objective is given."""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

from t0x.ops.batch import Batch, Ids


class Totals(NamedTuple):
    """Counts over the whole batch, on all hosts."""

    examples: Any
    target_tokens: Any
    wrong_choice_tokens: Any


class Microbatch(Batch):
    """The rows of one pass in training: a `Batch`, with the weight of each label."""

    # What each label counts for, under LOSS_NORMALIZING_FACTOR and UNLIKELIHOOD_WEIGHT. 0 for a wrong choice's.
    weights: Float[Ids, "rows labels"]
    is_negative: Bool[Ids, " rows"]  # Whether the row's examples have wrong labels, and are to be made unlikely.
    row_numbers: Int[Ids, " rows"]  # In the whole batch. They seed the dropout.
    totals: Totals
