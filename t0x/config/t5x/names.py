"""The classes and functions of T5X and SeqIO that the translation knows."""

import re

SCRIPTS = {"train": "t0x train", "evaluate": "t0x eval", "infer": "t0x infer"}  # T5X's, with the command for each.
OPTAX_OPTIMIZERS = "adabelief adagrad adam adamw fromage lamb lars lion noisy_sgd radam rmsprop sgd yogi".split()
LOGGERS = ("seqio.PyLoggingLogger", "seqio.TensorBoardLogger", "seqio.JSONLogger")

_BY_MODULE = {
    "t5x.adafactor": "Adafactor standard_logical_factor_rules",
    "t5x.checkpoints": "Checkpointer OrbaxCheckpointManagerInterface SaveBestCheckpointer",
    "t5x.decoding": "beam_search temperature_sample",
    "t5x.examples.t5.network": "T5Config Transformer",
    "t5x.gin_utils": "get_gin_config_str summarize_gin_config sum_fn",
    "t5x.models": "DecoderParams EncoderDecoderModel EncoderDecoderModel.predict_batch_with_aux",
    "t5x.optimizers": " ".join(["chain", *OPTAX_OPTIMIZERS]),
    "t5x.partitioning": "PjitPartitioner standard_logical_axis_rules",
    "t5x.trainer": "TerminateOnNanAction Trainer WeightMetricsComputer",
    "t5x.utils": "CheckpointConfig DatasetConfig RestoreCheckpointConfig SaveCheckpointConfig TrainStateInitializer "
    "create_learning_rate_scheduler get_dataset get_training_eval_datasets verify_matching_vocabs",
    "seqio": "ByteVocabulary EncDecFeatureConverter Evaluator JSONLogger PassThroughVocabulary PyLoggingLogger "
    "SentencePieceVocabulary TensorBoardLogger",
}
# By the name under which T5X's files bind each, which is that of its own module and no more.
_IN_FULL = {
    f"{module.rpartition('.')[2]}.{name}": f"{module}.{name}"
    for module, names in _BY_MODULE.items()
    for name in names.split()
}
KNOWN = [*SCRIPTS, *_IN_FULL]


def known_name(selector: str) -> str | None:
    """One of `KNOWN`. As in gin, the end of a name is enough."""
    if script := re.fullmatch(rf"(?:(?:__main__|\w+_script|t5x\.\w+)\.)?({'|'.join(SCRIPTS)})", selector):
        return script[1]
    if selector in OPTAX_OPTIMIZERS or selector == "chain":  # Optax has these too.
        return None
    selector = re.sub(r"^seqio\.\w+\.", "seqio.", selector)
    return next((name for name, full in _IN_FULL.items() if f".{full}".endswith(f".{selector}")), None)


def is_in_t5x(name: str) -> bool:
    """Of a module or a selector. `__main__` is the script of T5X's that would have read the file."""
    return name.partition(".")[0] in ("t5x", "__main__")
