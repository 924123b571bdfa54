import io
import os
from pathlib import Path

import pytest
import sentencepiece

from t0x.tokens.vocabulary import Vocabulary, t5_vocabulary_file
from tests.support import SAMPLE, tiny_model, write_huggingface

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

# These files start other processes, load real models or compile many programs. The rest take two minutes.
SLOW = {
    "adapters", "api", "checkpoint_series", "conventions", "decoding", "devices", "docs", "editor", "experiments",
    "flipped", "harness", "hosts", "infer", "interruptions", "notebooks", "own_parts", "references", "seqio",
    "seqio_evaluation", "sharding", "t5x", "t5x_files", "training_step", "wheel",
}  # fmt: skip


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") in SLOW:
            item.add_marker("slow")


@pytest.fixture(scope="session")
def shared():
    """Real rows and reference values, which are not ours to distribute."""
    path = Path(os.environ.get("T0X_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (path / "reference").is_dir():
        pytest.skip("needs real rows and reference values: set T0X_TEST_DATA to the folder that holds them")
    return path


@pytest.fixture(scope="session")
def vocabulary_bytes():
    text = [line for file in sorted(SAMPLE.rglob("*.jsonl")) for line in file.read_text().splitlines()]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*text, "Yes No True False ABCDEFGHIJKLMNOPQRSTUVWXYZ ?!-'()"]),
        model_writer=model, vocab_size=400, character_coverage=1.0,
        pad_id=0, eos_id=1, unk_id=2, bos_id=-1, minloglevel=2,
    )  # fmt: skip
    return model.getvalue()


@pytest.fixture(scope="session")
def tiny(vocabulary_bytes):
    return tiny_model(vocabulary_bytes)


@pytest.fixture(scope="session")
def tiny_t5():
    """Tiny, but with T5's vocabulary."""
    return tiny_model(Vocabulary.from_file(t5_vocabulary_file()).model, vocab_size=32_128)


@pytest.fixture(scope="session")
def tiny_folder(tiny, tmp_path_factory):
    """The same model as `tiny`, conventions and all."""
    folder = write_huggingface(tiny, tmp_path_factory.mktemp("tiny"))
    (folder / "tokenizer_config.json").write_text('{"add_eos_token": false}')
    return folder


@pytest.fixture
def run(capsys):
    """Runs the command line in this process, and returns its exit status, output and errors."""
    from t0x.cli.main import main

    def run(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run
