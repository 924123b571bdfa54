"""Stand-ins for the gin files that come with T5X, for when it is not at hand."""

import re
from collections.abc import Mapping
from pathlib import Path

from t0x.models.t5_config import T5Config

T5_VOCABULARY = "gs://t5-data/vocabs/cc_all.32000.100extra/sentencepiece.model"
MT5_VOCABULARY = "gs://t5-data/vocabs/mc4.250000.100extra/sentencepiece.model"

_RUNS = ("finetune", "pretrain", "eval", "infer")
_SIZE_NAMES = ("emb_dim", "num_heads", "head_dim", "mlp_dim", "num_encoder_layers", "num_decoder_layers")
_TINY = (8, 4, 3, 16, 2, 2)
_T5_1_1 = dict.fromkeys(["small", "base", "large", "xl", "xxl"], ())  # t0x's own gin files have their sizes.
_SIZES: dict[str, Mapping[str, tuple[int, ...]]] = {
    "t5_1_0": {
        "small": (512, 8, 64, 2048, 6, 6),
        "base": (768, 12, 64, 3072, 12, 12),
        "large": (1024, 16, 64, 4096, 24, 24),
        "3B": (1024, 32, 128, 16_384, 24, 24),
        "11B": (1024, 128, 128, 65_536, 24, 24),
    },
    "t5_1_1": _T5_1_1,
    "mt5": _T5_1_1,
    "byt5": {
        "small": (1472, 6, 64, 3584, 12, 4),
        "base": (1536, 12, 64, 3968, 18, 6),
        "large": (1536, 16, 64, 3840, 36, 12),
        "xl": (2560, 32, 64, 6720, 36, 12),
        "xxl": (4672, 64, 64, 12_352, 36, 12),
    },
}
_VOCABULARIES = {
    "t5_1_0": (32_128, T5_VOCABULARY),
    "t5_1_1": (32_128, T5_VOCABULARY),
    "mt5": (250_112, MT5_VOCABULARY),
    "byt5": (384, None),
}

NAMES = [
    *(f"t5x/configs/runs/{run}.gin" for run in _RUNS),
    *(f"t5x/examples/t5/{family}/{size}.gin" for family, sizes in _SIZES.items() for size in (*sizes, "tiny")),
]


def stand_in(name: str, shipped: Path) -> str:
    """The text of one of `NAMES`. `shipped` is the folder of t0x's own gin files."""
    *_, folder, stem, _ = re.split(r"[/.]", name)
    if folder == "runs":
        return f"include 't5x_stock/{stem}.gin'"
    family, sizes = ("t5_1_1", _TINY) if stem == "tiny" else (folder, _SIZES[folder][stem])  # As in T5X.
    vocab_size, file = _VOCABULARIES[family]
    named = dict(zip(_SIZE_NAMES, sizes, strict=True)) if sizes else _sizes_in(shipped / f"models/t5_1_1_{stem}.gin")
    config = named | {
        "vocab_size": vocab_size,
        "mlp_activations": ("relu",) if family == "t5_1_0" else ("gelu", "linear"),
        "logits_via_embedding": family == "t5_1_0",
    }
    lines = [
        "include 't5x_stock/model.gin'",
        *(f"t5x.examples.t5.network.T5Config.{parameter} = {value!r}" for parameter, value in config.items()),
        f"VOCABULARY = @seqio.{'SentencePiece' if file else 'Byte'}Vocabulary()",
        f"seqio.SentencePieceVocabulary.sentencepiece_model_file = {file!r}" if file else "",
    ]
    return "\n".join(lines)


def _sizes_in(file: Path) -> dict[str, int]:
    bound = re.findall(r"^ +(\w+) = ([\d_]+)$", file.read_text(), re.MULTILINE)
    return {"head_dim": T5Config.head_dim} | {name: int(size) for name, size in bound}
