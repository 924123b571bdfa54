"""`python -m tests.family_values` writes values.json anew. It needs transformers, and runs no code of t0x's.

Given folders, it prints what transformers scores with each instead. One that holds a PEFT adapter names its base.
"""

import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import safetensors.numpy
import torch
import transformers

from tests import family_values as values


def auto_class(config):
    return transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM


def load(folder):
    if (adapter := Path(folder, "adapter_config.json")).exists():
        import peft

        return peft.PeftModel.from_pretrained(load(json.loads(adapter.read_text())["base_model_name_or_path"]), folder)
    kind = auto_class(transformers.AutoConfig.from_pretrained(folder))
    # The other implementations of attention leave out soft caps.
    model, report = kind.from_pretrained(folder, attn_implementation="eager", output_loading_info=True)
    assert not any(report.values()), report
    return model.float().eval()


def log_likelihood(model, context, choice):
    if model.config.is_encoder_decoder:
        logits = model(torch.tensor([context]), labels=torch.tensor([choice])).logits[0]
    else:
        logits = model(torch.tensor([context + choice[:-1]])).logits[0, -len(choice) :]
    return logits.log_softmax(-1)[range(len(choice)), choice].sum()


def scores(model):
    return [round(log_likelihood(model, text, one).item(), 5) for text in values.CONTEXTS for one in values.CHOICES]


def generated(model, beams):
    options = {"max_new_tokens": values.NEW_TOKENS, "num_beams": beams, "eos_token_id": None, "use_cache": False}
    return [
        model.generate(torch.tensor([text]), **options)[0, -values.NEW_TOKENS :].tolist() for text in values.CONTEXTS
    ]


def stored_shapes(kind, folder):
    """Of the tensors in a file that transformers saves, and the config as it writes it."""
    (folder / "config.json").write_text(json.dumps(values.CONFIGS[kind]))
    config = transformers.AutoConfig.from_pretrained(folder)
    auto_class(config).from_config(config).save_pretrained(folder)
    shapes = {name: x.shape for name, x in safetensors.numpy.load_file(folder / "model.safetensors").items()}
    if "d_model" in values.CONFIGS[kind]:  # Version 5 ties a new T5's output layer, whatever the config says.
        shapes["lm_head.weight"] = shapes["shared.weight"]
    patterns = {name: re.sub(r"\.\d+\.", ".{}.", name, count=1) for name in shapes}
    counts = Counter(patterns.values())
    rewritten = json.loads((folder / "config.json").read_text())
    return {pattern: [counts[pattern], *shapes[name]] for name, pattern in patterns.items()}, rewritten


def computed(kind, folder):
    shapes, rewritten = stored_shapes(kind, folder)
    (folder / "generation_config.json").unlink()
    model = load(values.write_model(kind, folder, shapes))
    found = {"shapes": shapes, "config": rewritten, "scores": scores(model)}
    if kind in values.FAMILIES:
        loss = -sum(log_likelihood(model, *example) for example in values.EXAMPLES)
        loss.backward()
        stored = safetensors.numpy.load_file(folder / "model.safetensors")
        weights = dict(model.named_parameters(remove_duplicate=False))
        gradients = {name: weights[name.replace("embed_out", "lm_head")].grad.numpy() for name in stored}
        found |= {"loss": round(loss.item(), 5), "gradients": [round(x, 4) for x in values.projections(gradients)]}
        found |= {"greedy": generated(model, 1), "beams": generated(model, values.BEAMS)}
    return found


if sys.argv[1:]:
    print(json.dumps([scores(load(folder)) for folder in sys.argv[1:]]))
else:
    lines = []
    for name in values.CONFIGS:
        with tempfile.TemporaryDirectory() as temporary:
            own = ",\n".join(f'  "{key}": {json.dumps(x)}' for key, x in computed(name, Path(temporary)).items())
        lines.append(f'"{name}": {{\n{own}\n}}')
    values.VALUES_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
