"""What is timed: each case's model, its work, and the peers that can do it."""

from typing import NamedTuple

from benchmarks.training_cases import TRAINING_CASES

SMALL, BASE, LARGE = (f"google/flan-t5-{size}" for size in ("small", "base", "large"))
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"

_PYTORCH = ("PyTorch",)
_GENERATING = (*_PYTORCH, "CTranslate2")
_SUITE = {"tasks": "t0_eval_score_eval"}
_ARC = {"tasks": "ai2_arc/ARC-Easy", "cloze": True}
_GENERATE = {"method": "generate", "input_eos": True, "task_feature_lengths": {"targets": 32}}


class Case(NamedTuple):
    settings: dict  # Of the evaluation; or for training, the macros.
    peers: tuple = (*_PYTORCH, "torch.compile", "CTranslate2")
    model: str = SMALL

    @property
    def job(self):
        return (
            "train" if "gin" in self.settings else "generate" if self.settings.get("method") == "generate" else "score"
        )


class Work(NamedTuple):
    arguments: tuple  # Of the contestant's method. The first is a list, of which a few items warm it up.
    amount: int  # Rows, or for training tokens.
    flops: int | None


CASES = {
    "rank": Case(_SUITE | {"limit": 4}),
    "rank_all_peers": Case(
        _SUITE | {"limit": 1}, (*_PYTORCH, "torch.compile", "CTranslate2", "lm-eval", "t-zero", "T5X")
    ),
    "copa": Case({"tasks": "super_glue/copa", "limit": 50}),
    "quail": Case({"tasks": "quail", "limit": 4}),
    "imdb": Case({"tasks": "imdb", "limit": 6}),
    "hellaswag": Case({"tasks": "hellaswag", "limit": 15}),
    "piqa": Case({"tasks": "piqa", "limit": 30}),
    "trec": Case({"tasks": "trec", "limit": 15}),
    # Nothing is tuned on these two.
    "held_out_short": Case({"tasks": "social_i_qa,paws/labeled_final,qasc", "limit": 12}),
    "held_out_long": Case({"tasks": "dream,cosmos_qa,super_glue/boolq", "limit": 6}),
    "10_rows": Case({"tasks": "super_glue/rte", "limit": 1}),
    "flipped": Case(_SUITE | {"limit": 1, "method": "flipped"}),
    "channel": Case(_ARC | {"limit": 50, "method": "channel"}),
    "mcp": Case(_ARC | {"limit": 300, "method": "mcp"}),
    "generate": Case({"tasks": "common_gen_Put_together", "limit": 200} | _GENERATE, _GENERATING),
    "beams": Case({"tasks": "common_gen_Put_together", "limit": 200, "beams": 4} | _GENERATE, _GENERATING),
    "sampling": Case(
        {"tasks": "common_gen_Put_together", "limit": 200, "temperature": 0.8, "top_p": 0.9, "num_samples": 4}
        | _GENERATE,
        _GENERATING,
    ),
    "base": Case({"tasks": "nli,super_glue/copa", "limit": 1}, model=BASE),
    "large": Case({"tasks": "super_glue/rte,super_glue/copa", "limit": 1}, model=LARGE),
    "decoder": Case(_ARC | {"limit": 50}, ("lm-eval",), DECODER),
    "decoder_5_shots": Case(_ARC | {"limit": 12, "shots": 5, "fixed_shots": True}, ("lm-eval",), DECODER),
    "decoder_mcp": Case(_ARC | {"limit": 50, "method": "mcp"}, ("lm-eval",), DECODER),
    "decoder_generate": Case(
        {"tasks": "web_questions_question_answer", "limit": 200, "method": "generate"}
        | {"task_feature_lengths": {"targets": 16}},
        _GENERATING,
        "openai-community/gpt2",  # The other decoder ends most answers at once.
    ),
    "10000_rows": Case({"tasks": "rotten_tomatoes", "split": "train", "limit": 1000}),
    **{name: Case(*fields) for name, fields in TRAINING_CASES.items()},
}
