"""Times `t0x contamination` and lm-eval's decontamination on the same text, in CPU seconds on one core.

lm-eval's compiled forms are timed too if its `janitor_util` can be imported.
"""

import argparse
import contextlib
import gzip
import io
import json
import statistics
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from benchmarks.process import measure

TASKS = "t0_eval_score_eval"
TOKENS = 16
C4_BYTES = 807 * 2**30  # TFDS's size for c4/en.
PEER_COPIES = 2


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.contamination", description=__doc__)
    parser.add_argument("--data_dir", required=True, help="with evaluation rows, and corpus/c4*.jsonl.gz")
    parser.add_argument("--copies", type=int, default=10, help="of that text in the smaller corpus")
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    sample = b"".join(gzip.decompress(path.read_bytes()) for path in Path(flags.data_dir).glob("corpus/c4*.jsonl.gz"))
    texts = [json.loads(line)["text"] for line in sample.splitlines()]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    rates, peaks = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        corpora = {}
        for suffix, content in ((".jsonl", sample), (".jsonl.gz", gzip.compress(sample))):
            for copies in (flags.copies, 10 * flags.copies):
                path = corpora[suffix, copies] = Path(folder, f"{copies}{suffix}")
                with path.open("wb") as file:
                    file.writelines([content] * copies)
        for _ in range(flags.repeats):
            for (suffix, copies), path in corpora.items():
                run = measure("contamination.scan", path, flags.data_dir)
                name = f"t0x, {copies * megabytes:.0f} MB as {suffix}"
                rates.setdefault(name, []).append(copies * megabytes / run["seconds"])
                peaks[name] = run["peak_gb"] * 1000
            for form, seconds in measure("contamination.lm_eval", texts, flags.data_dir)["seconds"].items():
                rates.setdefault(f"lm-eval, {form}", []).append(PEER_COPIES * megabytes / seconds)
    medians = {name: statistics.median(own) for name, own in rates.items()}
    rows = [
        [name, rate, f"{min(rates[name]):.1f} to {max(rates[name]):.1f}", peaks.get(name), C4_BYTES / rate / 3.6e9]
        for name, rate in medians.items()
    ]
    print(tabulate(rows, ["", "MB/s a core", "range", "peak memory (MB)", "core-hours for C4"], floatfmt=".1f"))


def scan(corpus, data_dir):
    """All of the work: reading the rows, indexing, decompressing, parsing, scanning and writing."""
    from t0x.contamination.check import find_contamination

    with tempfile.TemporaryDirectory() as output, contextlib.redirect_stderr(io.StringIO()):
        started = time.process_time()
        find_contamination(corpus, TASKS, output, data_dir=data_dir, skip_missing=True, workers=1)
        return {"seconds": time.process_time() - started}


def lm_eval(texts, data_dir):
    """The scan alone, of texts that are already in memory."""
    from t0x.contamination.fields import examples_of
    from t0x.tasks.mixtures import find_tasks
    from t0x.tasks.source import Source
    from t0x.tasks.splits import require_tasks

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        from lm_eval.decontamination import janitor as module

        parts = require_tasks(find_tasks(TASKS), None, Source(data_dir), skip_missing=True).found
    janitor = module.Janitor(TOKENS)
    for example in examples_of(parts, None):
        for text in example.texts:
            janitor.register_contaminant_python(text)
    known = janitor.dirt_ngrams
    forms = {
        "Janitor.clean_python": janitor.clean_python,
        "word_ngrams and a set": lambda text: known.intersection(
            module.word_ngrams(janitor.normalize_string(text), TOKENS)
        ),
    }
    if module.JANITOR_CPP:
        forms["Janitor.clean_cpp"] = janitor.clean_cpp
        forms["compiled clean_ngram and a set"] = lambda text: known.intersection(
            module.janitor_util.clean_ngram(text, janitor.delete_chars, TOKENS)
        )
    # The compiled forms cut long words at a byte, and then fail on half a character.
    texts = [text.encode("ascii", "replace").decode() for text in texts] * PEER_COPIES
    seconds = {}
    for name, form in forms.items():
        started = time.process_time()
        for text in texts:
            form(text)
        seconds[name] = time.process_time() - started
    return {"seconds": seconds}


if __name__ == "__main__":
    main()
