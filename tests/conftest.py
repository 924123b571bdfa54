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
    "families", "first_runs", "flipped", "harness", "hosts", "hub", "infer", "interruptions", "notebooks", "own_parts",
    "references", "report_page", "seqio", "seqio_evaluation", "sharding",
    "causal", "generation", "metrics", "staged_gradient", "t5x", "t5x_files", "training_step", "wheel",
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
def hub(tmp_path, monkeypatch):
    """An empty stand-in for the Hub, which this process uses in place of the real one, with empty caches."""
    import datasets
    import huggingface_hub

    from t0x.prompts.archive import cached_archive
    from t0x.runtime.compilation_cache import enable_compilation_cache
    from t0x.sources import hub_download
    from tests.stand_ins import Hub

    enable_compilation_cache()  # In its usual place, and not in the empty one.
    monkeypatch.setenv("T0X_TEMPLATES", os.environ.get("T0X_TEMPLATES") or str(cached_archive()))
    with Hub() as hub:
        for name, value in (environment := hub.environment(tmp_path / "home")).items():
            monkeypatch.setenv(name, value)
        for module in (huggingface_hub.constants, datasets.config):  # They read the environment when imported.
            for name, value in list(vars(module).items()):
                if isinstance(value, str) and value.startswith("https://huggingface.co"):
                    monkeypatch.setattr(module, name, value.replace("https://huggingface.co", hub.url))
                elif name in ("ENDPOINT", "HF_ENDPOINT"):
                    monkeypatch.setattr(module, name, hub.url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", environment["HF_HUB_CACHE"])
        monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        hub_download._p3_listing.cache_clear()
        huggingface_hub.close_session()  # The next one takes the stand-in for its proxy.
        yield hub
        huggingface_hub.close_session()
        assert hub.refused == []


@pytest.fixture
def run(capsys):
    """Runs the command line in this process, and returns its exit status, output and errors."""
    from t0x.cli.main import main

    def run(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run
