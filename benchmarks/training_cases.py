"""The cases of training, each as the fields of a `Case`. Parts go by name, so that a peer need not import JAX."""

_PEERS = ("PyTorch", "torch.compile")
_TRAIN = {"gin": "experiments/t0_small.gin", "train_steps": 2}
_FLIPPED = _TRAIN | {"mixture_or_task_name": "flipped_train", "task_feature_lengths": {"inputs": 512, "targets": 128}}
# In transformers, these decoders have no dropout.
_DECODER = _TRAIN | {"task_feature_lengths": {"inputs": 384, "targets": 128}, "train_steps": 1, "dropout_rate": 0.0}
_PYTHIA, _SMOL = "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"

TRAINING_CASES = {
    "training": (_TRAIN, (*_PEERS, "T5X")),
    "flipped_training": (_FLIPPED, (*_PEERS, "T5X")),
    "flipped_unpacked": (_FLIPPED | {"train_steps": 1, "pack": False, "batch_size": 48}, _PEERS),
    "adamw_training": (_TRAIN | {"optimizer": "adamw"}, _PEERS),
    "lora_training": (_TRAIN | {"optimizer": "adamw", "adapter": "LoRA"}, _PEERS),
    "pythia_training": (_DECODER | {"optimizer": "adamw", "train_steps": 3}, _PEERS, _PYTHIA),
    "decoder_lora": (_DECODER | {"optimizer": "adamw", "adapter": "LoRA"}, _PEERS, _SMOL),
}

# For whole processes, from an empty cache of compiled programs.
SMALL_STEPS = _TRAIN | {"task_feature_lengths": {"inputs": 256, "targets": 64}, "batch_size": 2, "train_steps": 50}
