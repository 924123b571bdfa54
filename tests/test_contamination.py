import gzip
import json
import os
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from t0x import T0xError
from t0x.contamination import index, shards
from t0x.contamination.check import find_contamination
from t0x.runtime.claims import claimed
from tests.support import ROOT, read_lines, write_rows

RTE = "super_glue/rte"


def words(prefix, count):
    return " ".join(f"{prefix}{number}" for number in range(count))


def slow_tokens(text):
    """The documented rule, a character at a time: (token, start, end)."""
    tokens, in_word = [], False
    for at, character in enumerate(text):
        continues, in_word = in_word, character.isalnum() or character == "_"
        if continues and in_word:
            tokens[-1] = (tokens[-1][0] + character.casefold(), tokens[-1][1], at + 1)
        elif not character.isspace():
            tokens.append((character.casefold(), at, at + 1))
    return tokens


def brute_force(rows, documents, length):
    """Every run of every text, compared with every offset of every document."""
    found, tokenized = set(), [slow_tokens(document) for document in documents]
    for row, field in ((row, field) for row in range(len(rows)) for field in ("premise", "hypothesis")):
        own = [token for token, _, _ in slow_tokens(rows[row][field])]
        if (size := min(length, len(own))) < min(length, 8):
            continue
        runs = [own[at : at + size] for at in range(len(own) - size + 1)]
        for number, tokens in enumerate(tokenized):
            theirs, spans = [token for token, _, _ in tokens], []
            for at in (at for at in range(len(theirs)) if theirs[at : at + size] in runs):
                start, end = tokens[at][1], tokens[at + size - 1][2]
                spans.append((spans.pop()[0] if spans and start < spans[-1][1] else start, end))
            found |= {(field, row, number, documents[number][start:end], start, size < length) for start, end in spans}
    return found


def json_lines(documents):
    return "".join(json.dumps({"text": text}) + "\n" for text in documents).encode()


class Project:
    def __init__(self, folder):
        self.folder, self.output = folder, folder / "out"
        self.rows([{"premise": words("p", 30), "hypothesis": words("h", 10), "label": 0}])

    def rows(self, rows, dataset=RTE, split="validation"):
        write_rows(self.folder / "data", dataset, split, rows)

    def file(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json_lines(content))
        return path

    def scan(self, corpus, tasks=RTE, **options):
        self.results = find_contamination(
            corpus, tasks, self.output, data_dir=self.folder / "data", **{"workers": 1, "overwrite": True} | options
        )
        return read_lines(self.output / "matches.jsonl")

    def passages(self, corpus, **options):
        keys = "field", "row", "document", "passage", "start", "short"
        return sorted(tuple(match[key] for key in keys) for match in self.scan(corpus, **options))

    def random_case(self, seed, length=16):
        """Few words, among them anagrams, so that near misses and equal hashes abound."""
        chance = random.Random(seed)
        vocabulary = ["ab", "ba", "AB", "Straße", "STRASSE", "é", "語", "_", ",", "…", "😀", "\ud800"]

        def text(count):
            return "".join(chance.choice(vocabulary) + chance.choice([*"    \n\xa0", "", " \t "]) for _ in range(count))

        rows = [{"premise": text(chance.randrange(50)), "hypothesis": text(chance.randrange(20))} for _ in range(12)]
        rows.append(rows[0])
        documents = []
        for _ in range(60):
            source = chance.choice(rows)[chance.choice(["premise", "hypothesis"])]
            part = source[chance.choice([0, chance.randrange(40)]) :][: chance.randrange(30, 200)]
            part = chance.choice([part, part, part.upper(), part.replace("ab", "ba", 1)])
            whole, cut = text(chance.randrange(9)) + part + text(chance.randrange(9)), chance.randrange(300)
            documents += [whole[:cut], whole[cut:]]
        self.rows(rows)
        expected = sorted(brute_force(rows, documents, length))
        assert len(expected) > 5
        return documents, expected


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1000)


@pytest.mark.parametrize(("seed", "length"), list(enumerate([16, 16, 16, 13, 8, 3, 1])))
def test_random_cases_equal_brute_force(project, monkeypatch, seed, length):
    monkeypatch.setattr(shards, "SHARD_BYTES", [100, 1000, 10**6][seed % 3])
    monkeypatch.setattr(index, "_PIECE", [1 << 16, 23][seed % 2])
    documents, expected = project.random_case(seed, length)
    assert project.passages(project.file("c.jsonl", documents), min_tokens=length) == expected
    for result in project.results.datasets:
        long, short = ({one[1] for one in expected if (one[0], one[5]) == (result.field, s)} for s in (False, True))
        assert (result.matches, result.short_matches, result.examples) == (len(long), len(short - long), 13)


def test_hits_are_verified_when_every_hash_collides(project, monkeypatch):
    real = index.window_hashes
    monkeypatch.setattr(index, "window_hashes", lambda *arguments: np.zeros_like(real(*arguments)))
    documents, expected = project.random_case(7)
    assert project.passages(project.file("c.jsonl", documents)) == expected


def test_sixteen_tokens_match_at_every_offset_but_not_fifteen_nor_across_documents(project):
    premise = words("p", 30).split()
    planted = [" ".join(premise[at : at + 16]) for at in range(15)]
    documents = [f'{words("x", at)} "{passage}".' for at, passage in enumerate(planted)]
    documents += [" ".join(premise[:15]), " ".join(premise[15:])]
    matches = project.scan(project.file("c.jsonl", documents))
    assert [(match["document"], match["passage"], match["tokens"]) for match in matches] == [
        (number, passage, 16) for number, passage in enumerate(planted)
    ]


def test_command_writes_the_table_and_counts_short_rows(project, run):
    rows = [{"premise": words(f"p{size}_", 20), "hypothesis": words(f"h{size}_", size)} for size in (7, 8, 15, 16)]
    project.rows(rows)
    text = " ".join([rows[0]["premise"], *(row["hypothesis"] for row in rows)]).replace("h15_14", "")
    corpus = project.file("c.jsonl", json.dumps({"body": text, "url": "u"}).encode())
    flags = "--tasks", RTE, "--data_dir", project.folder / "data", "--output_dir", project.output
    status, output, _ = run("contamination", "--corpus", corpus, "--text_field", "body", *flags)
    assert status == 0
    assert output.splitlines()[3].split() == [RTE, "validation", "hypothesis", "1/4", "3", "1", "1"]
    results = json.loads((project.output / "results.json").read_text())
    assert results["format"] == 1
    assert results["datasets"][0] == {
        "dataset": RTE, "split": "validation", "field": "premise", "matches": 1, "examples": 4,
        "short": 0, "short_matches": 0, "unsearched": 0,
    }  # fmt: skip
    assert read_lines(project.output / "matches.jsonl")[0] == {
        "format": 1, "dataset": RTE, "split": "validation", "field": "premise", "row": 0, "file": str(corpus),
        "document": 0, "url": "u", "start": 0, "end": 109, "short": False, "tokens": 20, "passage": rows[0]["premise"],
    }  # fmt: skip


def test_fields_are_those_that_templates_read_or_the_text_put_together(project):
    project.rows([{"ctx": words("c", 7), "endings": ["no", words("e", 9)]}], "hellaswag")
    project.rows([{"goal": "g", "sol1": "s", "sol2": words("s", 16), "note": words("n", 16)}], "piqa")
    corpus = project.file("c.jsonl", [f"{words('c', 7)} {words('e', 9)}", words("s", 16), words("n", 16)])
    matches = project.scan(corpus, "hellaswag,piqa")
    assert [(match["dataset"], match["document"]) for match in matches] == [("hellaswag", 0), ("piqa", 1)]
    project.rows([{"ctx": "c"}], "hellaswag")
    with pytest.raises(T0xError, match="Row 0 of hellaswag validation lacks the field 'endings'"):
        project.scan(corpus, "hellaswag")


def test_the_form_of_a_file_changes_nothing(project, small_shards):
    documents = [f"{words('x', count)} {words('p', count)}" for count in range(1, 30)]
    expected = project.passages(project.file("c.jsonl", documents))
    assert len(expected) == 14
    for name, content in {"c.jsonl": json_lines(documents), "c.txt": "\n".join(documents).encode()}.items():
        untidy = b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n \r\n\n")
        assert project.passages(project.file(name, untidy)) == expected
        assert project.passages(project.file(f"{name}.gz", gzip.compress(untidy))) == expected
        assert project.passages(project.file("unnamed", untidy)) == expected


def test_lists_globs_and_folders_name_each_file_once(project):
    files = [str(project.file(name, [words("p", 16)])) for name in ("c/a.jsonl", "c/sub/b.json")]
    project.file("c/README.md", words("p", 16).encode())
    folder = project.folder / "c"
    project.output = folder / "out"
    for corpus in (files, ",".join(files), f"{folder}/**/?.json*", folder, f"{folder},{files[0]}"):
        assert [match["file"] for match in project.scan(corpus)] == files


def test_workers_share_one_file(project, small_shards):
    documents, expected = project.random_case(8)
    for name, pack in (("c.jsonl", bytes), ("c.jsonl.gz", gzip.compress)):
        assert project.passages(project.file(name, pack(json_lines(documents))), workers=2) == expected


def test_beam_gives_the_same(project, small_shards):
    pytest.importorskip("apache_beam")
    documents, expected = project.random_case(9)
    options = {"beam": "--runner=FnApiRunner", "workers": 3}
    assert project.passages(project.file("c.jsonl", documents), **options) == expected
    with pytest.raises(T0xError, match=r"^Line 1 of \S+ is not a JSON object\.$"):
        project.scan(project.file("c.jsonl", b"[]"), **options)


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_tfds_gives_the_same(project, monkeypatch, file_format):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(shards, "SHARD_BYTES", 4096)
    documents = [f"{words('x', count)} {words('p', count)}" for count in range(10, 20)]
    folder = project.folder / "tfds/pages/1.0.0"
    folder.mkdir(parents=True)
    identity = tfds.core.DatasetIdentity("pages", tfds.core.Version("1.0.0"), str(folder), "pages")
    info = tfds.core.DatasetInfo(builder=identity, features=tfds.features.FeaturesDict({"text": tfds.features.Text()}))
    writer = tfds.core.SequentialWriter(info, len(documents), file_format=file_format)
    writer.initialize_splits(["train"])
    writer.add_examples({"train": [{"text": text} for text in documents]})
    writer.close_all()
    assert project.passages(f"tfds:{folder}") == project.passages(project.file("c.jsonl", documents))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(project.folder / "tfds"))
    with pytest.raises(T0xError, match="no split 'test'"):
        project.scan("tfds:pages@test")
    with pytest.raises(T0xError, match="c4/en is not a prepared TFDS dataset"):
        project.scan("tfds:c4/en")
    with pytest.raises(T0xError, match="no text in 'body'"):
        project.scan(f"tfds:{folder}", text_field="body")


def test_an_interrupted_scan_resumes_by_shard(project, small_shards, monkeypatch):
    documents, expected = project.random_case(10)
    corpus = project.file("c.jsonl.gz", gzip.compress(json_lines(documents)))
    real, seen, calls = index.Index.search, [], iter(range(1000))

    def search(self, texts):
        if next(calls) == 3:
            raise KeyboardInterrupt
        seen.extend(texts)
        return real(self, texts)

    monkeypatch.setattr(index.Index, "search", search)
    with pytest.raises(KeyboardInterrupt):
        project.scan(corpus)
    assert not (project.output / "results.json").exists()
    assert project.passages(corpus) == project.passages(corpus) == expected
    assert seen == documents


def test_no_result_is_reused_after_a_change(project):
    corpus = project.file("c.jsonl", [words("p", 16)])
    assert project.scan(corpus)
    assert not project.scan(corpus, min_tokens=17)
    with pytest.raises(T0xError, match="no text"):
        project.scan(corpus, text_field="body")
    before = corpus.stat()
    project.file("c.jsonl", [words("q", 16)])
    os.utime(corpus, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not project.scan(corpus)
    project.rows([{"premise": words("q", 30), "hypothesis": words("h", 10)}])
    assert project.scan(corpus)


GOOD = json_lines([words("x", 20)] * 50) + b"\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (GOOD + b'{"body": "a"}', r"Line 52 of \S+c.jsonl has no text in 'text'.*body"),
        (GOOD + b'{"text": null}', "Line 52 .* has no text"),
        (GOOD + b'{"text": "a', "Line 52 .* is not JSON"),
        (GOOD + b"[]", "Line 52 .* is not a JSON object"),
        (GOOD + b"\xff", "Line 52 .* is not UTF-8"),
        (gzip.compress(GOOD)[:-12], r"Cannot read \S+c.jsonl: Compressed file ended"),
        (b"\n", "holds no documents"),
        (None, "matches no file"),
    ],
    ids=range(8),
)
def test_bad_input_is_named_in_one_line(project, small_shards, content, cause):
    corpus = project.file("c.jsonl", content) if content else f"{project.folder}/*.jsonl"
    for _ in range(2):  # The second run must not take the first one's shards for a finished scan.
        with pytest.raises(T0xError, match=cause) as raised:
            project.scan(corpus)
        assert "\n" not in str(raised.value)


def test_the_results_of_an_evaluation_are_not_overwritten(project):
    results = project.file("out/results.json", b'{"format": 1, "tasks": []}')
    with pytest.raises(T0xError, match="another --output_dir"):
        project.scan(project.file("c.jsonl", ["text"]))
    assert results.read_bytes() == b'{"format": 1, "tasks": []}'


@pytest.mark.parametrize("is_beside_results", [False, True])
def test_matches_that_t0x_did_not_write_are_never_replaced(project, is_beside_results):
    corpus = project.file("c.jsonl", [words("p", 16)])
    if is_beside_results:
        project.scan(corpus)
    mine = project.file("out/matches.jsonl", ["mine"])
    with pytest.raises(T0xError, match=r"matches\.jsonl is not from `t0x contamination`"):
        project.scan(corpus)
    with pytest.raises(T0xError, match="This check reads"):
        project.scan(mine)
    assert mine.read_bytes() == json_lines(["mine"])


def test_only_the_same_check_replaces_results_unasked(project):
    corpus = project.file("c.jsonl", [words("p", 16)])
    found = project.scan(corpus)
    assert project.scan(corpus, overwrite=False) == found
    with pytest.raises(T0xError, match="another check, which differs in min_tokens"):
        project.scan(corpus, min_tokens=17, overwrite=False)
    with claimed(project.output), pytest.raises(T0xError, match="in use by another job"):
        project.scan(corpus)
    project.rows([{"premise": words("q", 30), "hypothesis": words("h", 10)}])
    with pytest.raises(T0xError, match="differs in the tasks or their rows"):
        project.scan(corpus, overwrite=False)
    assert read_lines(project.output / "matches.jsonl") == found


def test_memory_is_flat_at_ten_times_the_corpus(project):
    peaks, block = [], json_lines([f"{words('long_word_', 2000)} {words('p', 16)}"] * 80)
    for copies in (1, 1, 10):  # The first run fills the caches.
        corpus = project.file("c.jsonl", block * copies)
        tracemalloc.start()
        assert len(project.scan(corpus)) == 80 * copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def test_neither_jax_nor_tensorflow_is_imported(project):
    flags = [f"--corpus={project.file('c.jsonl', ['text'])}", f"--tasks={RTE}", f"--output_dir={project.output}"]
    code = "import sys; from t0x.cli.main import main; sys.exit(main() or bool({'jax', 'tensorflow'} & {*sys.modules}))"
    command = [sys.executable, "-c", code, "contamination", *flags, f"--data_dir={project.folder / 'data'}"]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)


def test_your_own_rows_are_looked_for_with_or_without_templates(run, tmp_path):
    (corpus := tmp_path / "corpus.jsonl").write_bytes(json_lines([words("a", 20), words("b", 20)]))
    rows = [{"messages": [{"role": "user", "content": words(x, 16)}], "note": words(y, 16)} for x, y in ("cb", "ac")]
    file = write_rows(tmp_path, "own", "hellaswag", rows)
    (tmp_path / "t.yaml").write_text("jinja: '{{ note }} ||| {{ label }}'")
    for row, flags in ((1, []), (0, ["--templates", tmp_path / "t.yaml"])):
        folder = tmp_path / f"out{row}"
        assert run("contamination", "--corpus", corpus, "--data", file, "--output_dir", folder, *flags)[0] == 0
        assert [match["row"] for match in read_lines(folder / "matches.jsonl")] == [row]
