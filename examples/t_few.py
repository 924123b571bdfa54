"""T-Few's loss (Liu et al. 2022). `t_few.gin` has the rest of the recipe."""

import jax
import jax.numpy as jnp

import t0x


class TFewLoss(t0x.Objective):
    """Cross-entropy on the right choice, unlikelihood on the wrong ones, and a softmax over all of them."""

    needs_choices = True  # All of a question's choices are then scored after one pass over its input.

    def loss(self, logits, batch):
        log_p = t0x.label_log_probabilities(logits, batch.labels)  # [rows, labels]
        is_right, is_wrong = batch.is_label & (batch.label_choices == 0), batch.label_choices > 0

        lengths = batch.sum_by_choice(batch.is_label)  # [rows, examples, choices]; choice 0 is the right one.
        mean_log_p = jnp.where(lengths > 0, batch.sum_by_choice(log_p) / jnp.maximum(lengths, 1), -1e9)
        ranking = -jax.nn.log_softmax(mean_log_p)[..., 0]

        terms = {
            "likelihood": (jnp.sum(-log_p, where=is_right), batch.totals.target_tokens),
            "unlikelihood": (jnp.sum(t0x.unlikelihood(log_p), where=is_wrong), batch.totals.wrong_choice_tokens),
            "ranking": (jnp.sum(ranking, where=lengths[..., 0] > 0), batch.totals.examples),
        }
        return sum(total / count for total, count in terms.values())
