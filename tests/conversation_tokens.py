"""The tokens and loss masks that transformers gives our conversations, with no code of t0x's.

`python tests/conversation_tokens.py > tests/conversation_tokens.json` needs transformers.
"""

import json

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def said(*turns):
    return [dict(zip(("role", "content"), turn.split(": ", 1), strict=True)) for turn in turns]


CONVERSATIONS = [
    said("user: Name a metal.", "assistant: Tin.", "user: Another?", "assistant: Zinc,\nor lead.",
         "user: Ta", "assistant: 🙂"),
    said("system: Be brief.", "user:     x = 1\n", "assistant: It sets x. ", "user: Why?", "assistant: Née so."),
]  # fmt: skip

# `{% generation %}` marks what is learnt. SmolLM2's template has no marks, so the first of these is it with them.
_OPENING = "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
TEMPLATES = {
    "own": """{% if messages[0].role != 'system' %}<|im_start|>system
You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}
{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\\n' }}{% endfor %}""" + _OPENING,
    "trims": """<|endoftext|>{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.role == 'assistant' %}{% generation %}{{ m.content | trim }}<|im_end|>{% endgeneration %}
{% else %}{{ m.content | trim }}<|im_end|>{% endif %}{% endfor %}""" + _OPENING,
    "brackets": """{% for m in messages %}{% if m.role != 'assistant' %}[Q] {{ m.content }} [/Q]{% else %}
{% generation %} {{ m.content | trim }}<|im_end|>{% endgeneration %}{% endif %}{% endfor %}""",
    # As reasoning models' do, it writes the last answer in one way and earlier ones in another.
    "rewrites": """{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.role == 'assistant' and loop.last %}{% generation %}(Hm.) {{ m.content | trim }}<|im_end|>{% endgeneration %}
{% else %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}""" + _OPENING,
}  # fmt: skip


def expected():
    """For each template, the sequences that teach all the conversations, up to the last token that is learnt."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def sequence(messages, name):
        own = tokenizer.apply_chat_template(messages, chat_template=TEMPLATES[name], return_assistant_tokens_mask=True)
        assert name != "own" or own["input_ids"] == tokenizer.apply_chat_template(messages)["input_ids"]
        mask = "".join(map(str, own["assistant_masks"])).rstrip("0")
        return {"tokens": own["input_ids"][: len(mask)], "mask": mask}

    starts = [own[:end] for own in CONVERSATIONS for end, turn in enumerate(own, 1) if turn["role"] == "assistant"]
    return {name: [sequence(x, name) for x in (starts if name == "rewrites" else CONVERSATIONS)] for name in TEMPLATES}


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(own)}" for name, own in expected().items()) + "\n}")
