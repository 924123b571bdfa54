"""What transformers answers on our sample rows, with its own tokenizer and chat template, and with no code of t0x's.

`python tests/transformers_answers.py > tests/transformers_answers.json` needs PyTorch. Given models, it asks those.
"""

import json
import sys
from pathlib import Path

FLAN, T5, CHAT = "google/flan-t5-small", "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
PYTHIA = "EleutherAI/pythia-70m"
ADDED_TOKENS = ["{", "}"]  # To T5.
NEW_TOKENS = 40
_SCIQ = Path(__file__).parents[1] / "examples/sample/sciq/validation.jsonl"
ROWS = [
    {"text": f"{row['question']} {{one word}}", "choices": [row["correct_answer"], "{" + row["distractor1"] + "}"]}
    for row in map(json.loads, _SCIQ.read_text().splitlines()[:2])
] + [{"text": "List three colours, each on a line of its own.", "choices": ["Red\nGreen\nBlue", "No"]}]


def answers(name):
    import torch
    import transformers
    from safetensors.torch import load_file

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if name == T5:
        tokenizer.add_tokens(ADDED_TOKENS)
    is_t5 = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    # On Pythia in float32, the library's own two kinds of attention differ by 0.004.
    model = kind.from_pretrained(name, dtype=torch.float64 if name == PYTHIA else torch.float32).eval()
    if is_t5 and "lm_head.weight" in (stored := load_file(transformers.utils.cached_file(name, "model.safetensors"))):
        model.lm_head.weight = torch.nn.Parameter(stored["lm_head.weight"])  # Version 5 may tie it regardless.

    is_base = not (is_t5 or tokenizer.chat_template)

    def tokens(text, shots=()):
        if is_t5 or is_base:
            return tokenizer("\n\n".join([*map(" ".join, shots), text])).input_ids
        turns = [
            {"role": role, "content": said}
            for shot in shots
            for role, said in zip(("user", "assistant"), shot, strict=True)
        ]
        turns.append({"role": "user", "content": text})
        return tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)

    @torch.no_grad()
    def score(context, choice):
        own = tokenizer(" " * is_base + choice, add_special_tokens=False).input_ids + [tokenizer.eos_token_id] * is_t5
        if is_t5:
            logits = model(torch.tensor([context]), labels=torch.tensor([own])).logits[0]
        else:
            logits = model(torch.tensor([context + own])).logits[0, len(context) - 1 : -1]
        return round(logits.log_softmax(-1)[range(len(own)), own].sum().item(), 5)

    def generate(context):
        output = model.generate(torch.tensor([context]), max_new_tokens=NEW_TOKENS, do_sample=False)[0]
        text = tokenizer.decode(output[0 if is_t5 else len(context) :], True, clean_up_tokenization_spaces=False)
        return text.strip().partition("\n")[0].strip() if is_base else text.strip()

    shots = [(row["text"], row["choices"][0]) for row in ROWS[:2]]
    return {
        "scores": [[score(tokens(row["text"]), choice) for choice in row["choices"]] for row in ROWS],
        "texts": [generate(tokens(row["text"])) for row in ROWS],
        "tokens_after_shots": tokens(ROWS[2]["text"], shots),
    }


if __name__ == "__main__":
    found = (f"{json.dumps(name)}: {json.dumps(answers(name))}" for name in sys.argv[1:] or (FLAN, T5, CHAT, PYTHIA))
    print("{\n" + ",\n".join(found) + "\n}")
