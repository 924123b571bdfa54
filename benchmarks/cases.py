"""What is timed: each case's model, its work, and the peers that can do it."""

from typing import NamedTuple

from benchmarks.training_cases import TRAINING_CASES

SMALL, BASE, LARGE = (f"google/flan-t5-{size}" for size in ("small", "base", "large"))
DECODER, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"

_PYTORCH = ("PyTorch",)
_GENERATING = (*_PYTORCH, "CTranslate2")
_DECODING = (*_GENERATING, "lm-eval")
_SUITE = {"tasks": "t0_eval_score_eval"}
_ARC = {"tasks": "ai2_arc/ARC-Easy", "cloze": True}
_GENERATE = {"method": "generate", "task_feature_lengths": {"targets": 32}}
_BEAMS = {"tasks": "common_gen_Put_together", "limit": 200, "beams": 4} | _GENERATE
_SUMMARISE = {"method": "generate", "task_feature_lengths": {"targets": 64}}
_QUESTIONS = {"tasks": "web_questions_question_answer", "method": "generate", "task_feature_lengths": {"targets": 16}}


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
    # CTranslate2 has only this rule of beam search. The next case has t0x's default, which goes on for longer.
    "beams": Case(_BEAMS | {"beam_rule": "early_stopping"}, _GENERATING),
    "default_beams": Case(_BEAMS, _GENERATING),
    "sampling": Case(
        {"tasks": "common_gen_Put_together", "limit": 200, "temperature": 0.8, "top_p": 0.9, "num_samples": 4}
        | _GENERATE,
        _GENERATING,
    ),
    "summaries": Case({"tasks": "samsum_Summarize_", "limit": 96} | _SUMMARISE, _GENERATING),
    "4_summaries": Case({"tasks": "samsum_Summarize_", "limit": 4} | _SUMMARISE, _GENERATING),
    # Nothing is tuned on this one either.
    "held_out_summaries": Case({"tasks": "xsum_DOC_tldr", "split": "test", "limit": 32} | _SUMMARISE, _GENERATING),
    "base": Case({"tasks": "nli,super_glue/copa", "limit": 1}, model=BASE),
    "large": Case({"tasks": "super_glue/rte,super_glue/copa", "limit": 1}, model=LARGE),
    "decoder": Case(_ARC | {"limit": 50}, _DECODING, DECODER),
    "decoder_5_shots": Case(_ARC | {"limit": 12, "shots": 5, "fixed_shots": True}, _DECODING, DECODER),
    "decoder_mcp": Case(_ARC | {"limit": 50, "method": "mcp"}, _DECODING, DECODER),
    "decoder_300_rows": Case(_ARC | {"limit": 300, "method": "mcp"}, _DECODING, DECODER),
    "chat": Case(_QUESTIONS | {"limit": 64}, _GENERATING, DECODER),
    "pythia": Case(_ARC | {"limit": 200}, _DECODING, "EleutherAI/pythia-70m"),
    "decoder_generate": Case(_QUESTIONS | {"limit": 200}, _GENERATING, GPT2),
    "generate_5_shots": Case(_QUESTIONS | {"limit": 32, "shots": 5, "fixed_shots": True}, _GENERATING, GPT2),
    "long_answers": Case(_QUESTIONS | {"limit": 16, "task_feature_lengths": {"targets": 128}}, _GENERATING, GPT2),
    "10000_rows": Case({"tasks": "rotten_tomatoes", "split": "train", "limit": 1000}),
    **{name: Case(*fields) for name, fields in TRAINING_CASES.items()},
}
