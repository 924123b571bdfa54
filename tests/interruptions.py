"""Kills training runs at random moments, and checks that each resumes to the uninterrupted run's losses.

The tests do this a few times. For more: `python -m tests.interruptions 20`.
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from t0x.tokens.vocabulary import Vocabulary, t5_vocabulary_file
from tests.support import SAMPLE, read_lines, tiny_model, write_huggingface

STEPS = 24


def command(model, directory, *flags, **changes):
    macros = {
        "INITIAL_CHECKPOINT_PATH": str(model), "MODEL_DIR": str(directory), "DATA_DIR": str(SAMPLE),
        "MIXTURE_OR_TASK_NAME": "rotten_tomatoes,sciq", "TASK_FEATURE_LENGTHS": {"inputs": 128, "targets": 32},
        "BATCH_SIZE": 2, "TRAIN_STEPS": STEPS, "CHECKPOINT_PERIOD": 4, "KEEP_CHECKPOINTS": 1, "EVAL_PERIOD": None,
    }  # fmt: skip
    return [
        sys.executable,
        "-m",
        "t0x.train",
        *(f"--gin.{name}={value!r}" for name, value in (macros | changes).items()),
        *flags,
    ]


def losses(directory):
    return [(line["step"], line["loss"]) for line in read_lines(directory / "metrics.jsonl")]


def finish(model, directory, *flags):
    subprocess.run(command(model, directory, *flags), check=True, capture_output=True)
    return losses(directory)


def interrupt(arguments, is_ready, delay=0.0, how=signal.SIGKILL):
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not is_ready():
            time.sleep(0.002)
        time.sleep(delay)
        process.send_signal(how)
        return process.wait()


def has_reached(directory, step):
    metrics = directory / "metrics.jsonl"
    return metrics.exists() and metrics.read_text().count("\n") >= step


def is_saving(directory):
    return any(directory.glob("checkpoints/*tmp*"))


def kill_and_resume(model, directory, seed, *flags):
    """Odd seeds wait for a save to begin. Returns the resumed run's losses, and whether a save was cut short."""
    generator = random.Random(seed)
    step = generator.randrange(STEPS - 4)

    def is_ready():
        return has_reached(directory, step) and (seed % 2 == 0 or is_saving(directory))

    assert interrupt(command(model, directory, *flags), is_ready, generator.uniform(0, 0.05)) == -signal.SIGKILL
    was_saving = is_saving(directory)
    return finish(model, directory, *flags), was_saving


def main(runs):
    with tempfile.TemporaryDirectory() as scratch:
        vocabulary = Vocabulary.from_file(t5_vocabulary_file()).model
        model = write_huggingface(tiny_model(vocabulary, vocab_size=32_128), Path(scratch, "model"))
        expected = finish(model, Path(scratch, "whole"))
        outcomes = [kill_and_resume(model, Path(scratch, str(seed)), seed) for seed in range(runs)]
    exact = sum(resumed == expected for resumed, _ in outcomes)
    print(f"{exact} of {runs} runs resumed exactly; {sum(saving for _, saving in outcomes)} were killed during a save.")
    return int(exact != runs)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
