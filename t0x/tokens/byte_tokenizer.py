"""ByT5's vocabulary, which has no file: three special tokens, the 256 bytes, and then the sentinels."""

import tokenizers
from tokenizers import decoders, pre_tokenizers, processors

BYT5_SENTINELS = 125
_SPECIAL = ["<pad>", "</s>", "<unk>"]


def byte_tokenizer(sentinels: int) -> tokenizers.Tokenizer:
    """As a byte-level BPE with no merges, so that a run or an export can keep it as a `tokenizer.json`."""
    # Such a BPE names a visible byte by its Latin-1 character, and the rest in turn by the characters from 256 on.
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    stand_ins = (character for character in alphabet if ord(character) > 255)
    names = [chr(byte) if chr(byte) in alphabet else next(stand_ins) for byte in range(256)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({x: n for n, x in enumerate(_SPECIAL + names)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    # ByT5 leaves out bytes that are not UTF-8.
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Replace("\N{REPLACEMENT CHARACTER}", "")])
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.add_special_tokens([*_SPECIAL, *(f"<extra_id_{number}>" for number in range(sentinels))])
    return tokenizer
