"""Short runs with dropout. `pinned.json` has what t0x 0.3.0 gave for them, which a resumed run relies on."""

import t0x
from tests.support import SAMPLE, read_lines

CASES = {
    "t5": ("t5", {"mixture_or_task_name": "sciq,rotten_tomatoes"}),
    "flipped": ("t5", {"mixture_or_task_name": "sciq_flipped", "loss_normalizing_factor": "AVERAGE_PER_SEQUENCE"}),
    "gpt2": ("gpt2", {"mixture_or_task_name": "sciq", "warmup_steps": 2}),
    "llama": ("llama", {"mixture_or_task_name": "sciq", "microbatch_size": 2}),
}


def outcome(model, directory, **changes):
    rows = {"data_dir": SAMPLE, "task_feature_lengths": {"inputs": 128, "targets": 64}, "input_eos": False}
    macros = {"batch_size": 2, "train_steps": 3, "eval_period": None, "learning_rate": 0.01, "random_seed": 7}
    t0x.finetune(initial_checkpoint_path=model, model_dir=directory, **rows, **macros, **changes)
    ranked = t0x.evaluate(directory, "super_glue_copa_best_option", method="rank", limit=2, **rows)
    return {
        "losses": [[line["loss"], line["gradient_norm"]] for line in read_lines(directory / "metrics.jsonl")],
        "scores": [prediction.scores for prediction in ranked.predictions],
    }
