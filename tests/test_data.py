import itertools
import json
from collections import Counter

import numpy as np
import pytest

from t0x.prompts.template import Prompt
from t0x.settings import FeatureLengths
from t0x.tasks.mixtures import find_tasks
from t0x.tasks.shuffling import permute
from t0x.tasks.source import Source
from t0x.tasks.splits import require_tasks
from t0x.tokens.encoding import Pair
from t0x.tokens.t5_encoding import T5Encoding
from t0x.tokens.vocabulary import Vocabulary, t5_vocabulary_file
from t0x.training.pipeline.examples import Example
from t0x.training.pipeline.mixing import MixtureStream, visit
from t0x.training.pipeline.packing import LOOKAHEAD, Packer, RowShape
from tests.support import SAMPLE, random_tokens, write_rows


@pytest.fixture(scope="module")
def t5():
    return Vocabulary.from_file(t5_vocabulary_file())


def parts(names, split="train", data_dir=SAMPLE):
    return require_tasks(find_tasks(names), split, Source(data_dir), skip_missing=True).found


class Texts:
    """An encoding that keeps the text, so that a test can see what was drawn."""

    def training_pair(self, prompt, answer, direction):
        return Pair(prompt.input, answer, False)


def test_sentinels_count_down_from_the_top(t5):
    assert t5.encode("<extra_id_0>A<extra_id_99> B") == (32099, 71, 32000, 272)


def test_the_papers_rule_for_eos_and_length(t5):
    prompt, lengths = Prompt("A B C D", "A B C"), FeatureLengths(inputs=3, targets=3)
    assert T5Encoding(t5, lengths).pair(prompt, "A B C") == ((71, 272, 205), (71, 272, 1), True)
    assert T5Encoding(t5, lengths, input_eos=True).pair(prompt, "A").context == (71, 272, 1)
    assert [T5Encoding(t5, lengths).pair(Prompt("A", ""), text).truncated for text in ("A B C", "A B")] == [True, False]


def test_an_empty_target_trains_as_no_label(tmp_path):
    write_rows(tmp_path, "gigaword", "train", [{"document": "d", "summary": ""}])
    assert visit(parts("gigaword_TLDR", data_dir=tmp_path)[0], 0, 0, shuffle=False).answer == "<NO LABEL>"


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1000])
def test_permute_is_a_permutation(size):
    assert sorted(permute(index, size, "key") for index in range(size)) == list(range(size))


def test_permute_favours_no_item():
    firsts = Counter(permute(0, 10, str(key)) for key in range(3000))
    assert all(240 < firsts[item] < 360 for item in range(10))


def test_streams_share_out_each_epoch():
    task = parts("rotten_tomatoes")[:1]
    draws = [list(itertools.islice(MixtureStream(task, Texts(), 0, number, 4), 12)) for number in range(4)]
    epochs = [[prompt for stream in draws for prompt in stream[start : start + 6]] for start in (0, 6)]
    assert len(set(epochs[0])) == 24
    assert set(epochs[0]) == set(epochs[1])
    assert epochs[0] != epochs[1]


def test_rates_come_from_published_sizes():
    mixed = parts("rotten_tomatoes")[:1] + parts("sciq_Direct_Question")
    reviews = sum(
        "Answer" not in example.inputs for example in itertools.islice(MixtureStream(mixed, Texts(), 0), 4000)
    )
    assert reviews / 4000 == pytest.approx(8530 / (8530 + 11679), abs=0.025)


def test_skipped_rows_do_not_lower_a_rate():
    mixed = parts("super_glue_copa__why_C1_or_C2,super_glue_copa_exercise", "validation")
    exercises = sum(
        "Exercise" in example.inputs for example in itertools.islice(MixtureStream(mixed, Texts(), 0), 2000)
    )
    assert exercises / 2000 == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("seed", range(5))
def test_packing_keeps_every_example_whole_and_none_waits_long(seed):
    generator = np.random.default_rng(seed)
    examples = [
        Example((number, *random_tokens(generator, 99)), random_tokens(generator, 20)) for number in range(2000)
    ]
    packer = Packer(examples, RowShape(FeatureLengths(inputs=100, targets=25)))
    rows = [packer.next_row() for _ in range(300)]
    assert all(sum(len(e.inputs) for e in row) <= 100 and sum(len(e.targets) for e in row) <= 25 for row in rows)
    packed = [example for row in rows for example in row]
    assert len(set(packed)) == len(packed)
    before_last_rows = sum(map(len, rows[:-LOOKAHEAD]))
    assert set(examples[:before_last_rows]) <= set(packed) <= set(examples)


def test_a_packer_resumes_from_json(t5):
    lengths = FeatureLengths(inputs=128, targets=32)
    first, second = (
        Packer(MixtureStream(parts("sciq"), T5Encoding(t5, lengths), 3), RowShape(lengths)) for _ in range(2)
    )
    for _ in range(7):
        first.next_row()
    second.set_state(json.loads(json.dumps(first.get_state())))
    assert [second.next_row() for _ in range(20)] == [first.next_row() for _ in range(20)]


def test_real_rows_are_at_least_95_percent_full(shared, t5):
    stream = MixtureStream(parts("t0_train", data_dir=shared / "data"), T5Encoding(t5, FeatureLengths()), 0)
    packer = Packer(stream, RowShape(FeatureLengths()))
    assert sum(len(example.inputs) for _ in range(100) for example in packer.next_row()) >= 0.95 * 100 * 1024
