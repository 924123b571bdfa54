"""The cases of training, each as the fields of a `Case`."""

_TRAIN = {"gin": "experiments/t0_small.gin"}
_FLIPPED = _TRAIN | {"mixture_or_task_name": "flipped_train", "task_feature_lengths": {"inputs": 512, "targets": 128}}

TRAINING_CASES = {
    "training": (_TRAIN | {"train_steps": 3}, ("PyTorch", "T5X")),
    "flipped_training": (_FLIPPED | {"train_steps": 2}, ("PyTorch", "T5X")),
    "flipped_unpacked": (_FLIPPED | {"train_steps": 1, "pack": False, "batch_size": 48}, ("PyTorch",)),
}
