"""`EncoderDecoderModel` and `T5Config`: the network and its vocabulary."""

from collections.abc import Sequence
from typing import Any

from t0x.config.statements import Reference
from t0x.config.t5x.bindings import Call, name_of
from t0x.config.t5x.stock import MT5_VOCABULARY, T5_VOCABULARY
from t0x.errors import T0xError
from t0x.models.t5_config import T5Config
from t0x.prompts.flipping import SENTINELS

LOSS_PARAMETERS = ("z_loss", "label_smoothing", "loss_normalizing_factor")

_SIZES = {
    "emb_dim": 512,
    "num_heads": 8,
    "mlp_dim": 2048,
    "num_encoder_layers": 6,
    "num_decoder_layers": 6,
    "head_dim": 64,
}
_ACTIVATIONS = {"relu": "relu", "gelu": "gelu_tanh", "silu": "silu", "swish": "silu"}  # Flax's GELU is the tanh one.
# The number of pieces in each, apart from the sentinels, which only one of its two files holds.
_PUBLISHED = {
    own: pieces
    for file, pieces in ((T5_VOCABULARY, 32_000), (MT5_VOCABULARY, 250_000))
    for own in (file, file.replace(".100extra", ""))
}


def model_of(job: Call) -> tuple[Call, Call]:
    """The model, and its network's config."""
    model = job.part("model", "models.EncoderDecoderModel")
    model.only("feature_converter_cls", None, "@seqio.EncDecFeatureConverter")
    return model, model.part("module", "network.Transformer").part("config", "network.T5Config")


def architecture(config: Call) -> T5Config:
    sizes = {name: config.get(name, int, default) for name, default in _SIZES.items()}
    sizes["vocab_size"] = config.get("vocab_size", int)
    for name in (name for name, size in sizes.items() if size < 1):
        config.refuse(name, "it must be above 0.")
    first, *others = list(config.get("mlp_activations", Sequence, ("relu",))) or [None]
    if first not in list(_ACTIVATIONS) or others not in ([], ["linear"]):
        config.refuse("mlp_activations", f"t0x has {', '.join(_ACTIVATIONS)}, each alone or followed by 'linear'.")
    config.pass_over("float32_attention_logits")  # t0x's always are.
    is_tied = config.get("logits_via_embedding", bool, False)
    return T5Config(**sizes, gated=bool(others), activation=_ACTIVATIONS[first], logits_via_embedding=is_tied)


def model_settings(model: Call, config: Call) -> dict[str, Any]:
    """Those that every job has."""
    config.only("dtype", "float32", "bfloat16")
    files = {_vocabulary_file(model, side) for side in ("input_vocabulary", "output_vocabulary")}
    if len(files) > 1:
        model.refuse("output_vocabulary", "t0x has one vocabulary for inputs and targets.")
    return {
        "dtype": config.reference("dtype", "float32"),
        "vocabulary": files.pop(),
        "mlp_activation": architecture(config).activation,
    }


def loss_settings(model: Call, config: Call) -> dict[str, Any]:
    factor = model.get("loss_normalizing_factor", int | float | str | None, None)
    return {
        "dropout_rate": config.get("dropout_rate", int | float, 0.1),
        "z_loss": model.get("z_loss", int | float, 0.0),
        "label_smoothing": model.get("label_smoothing", int | float, 0.0),
        "loss_normalizing_factor": factor.upper() if isinstance(factor, str) else factor,
    }


def require_tasks_vocabulary(model: Call, task: str) -> None:
    """Of the kind and size that the file names. One that is read from a file is later compared token by token."""
    import seqio

    value = model.reference("output_vocabulary")
    if not (name := name_of(value)) or task not in (*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()):
        return
    file = model.follow(value).reference("sentencepiece_model_file", None)
    for feature, declared in seqio.get_mixture_or_task(task).output_features.items():
        own = declared.vocabulary
        if feature in ("inputs", "targets") and (
            not isinstance(own, getattr(seqio, name.removeprefix("seqio.")))
            or (file in _PUBLISHED and own.vocab_size - _PUBLISHED[file] not in (0, SENTINELS))
        ):
            raise T0xError(
                f"{task} tokenizes its {feature} with a {type(own).__name__} of {own.vocab_size:,} tokens, which is "
                f"not the model's VOCABULARY, {file or name}."
            )


def _vocabulary_file(model: Call, side: str) -> str | None:
    """T5X requires the task to have the model's vocabulary, and it is the task that makes and reads tokens.

    So the model's serves only to check the task's, and to be stored with a run. A published one is not fetched from
    its bucket: the checkpoint's own, T5's from the Hub, or the task's is the same.
    """
    value = model.reference(side)
    if name_of(value) == "seqio.SentencePieceVocabulary":
        vocabulary = model.follow(value)
        vocabulary.pass_over("extra_ids", "normalizer_spec_overrides", "reverse_extra_ids", "use_fast_tokenizer")
        file = vocabulary.get("sentencepiece_model_file", str)
    elif name_of(value) in ("seqio.ByteVocabulary", "seqio.PassThroughVocabulary"):
        model.follow(value).pass_over("size", "eos_id")
        file = None
    elif isinstance(value, Reference):
        file = getattr(model.get(side, object), "sentencepiece_model_file", None)
    else:
        model.refuse(side, "it must be one of SeqIO's vocabularies, such as @seqio.SentencePieceVocabulary().")
    return None if file in (None, *_PUBLISHED) else str(file)
