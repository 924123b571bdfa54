"""Times t0x and its peers in turn, on the same tokens, and prints a table of medians."""

import argparse
import contextlib
import itertools
import statistics
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

from benchmarks import process
from benchmarks.cases import CASES
from benchmarks.contestants import CONTESTANTS, TRAINERS

_HEADERS = ["case", "size", "", "per second", "range", "t0x's lead", "of limit", "compile (s)", "GB", "against t0x"]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data_dir")
    source.add_argument("--random", metavar="SIZE", help="such as xl: random weights and tokens, with no network")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    parser.add_argument("--peers", nargs="*", choices=TRAINERS, default=list(TRAINERS), metavar="PEER")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", type=int, help="rows of each task, in place of each case's own")
    flags = parser.parse_args()
    rate, rows = process.call("machine.matrix_rate", flags.dtype), []
    print(f"Matrix product, {flags.dtype}: {rate / 1e9:.0f} GFLOP/s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        entries = _random_cases(flags, folder) if flags.random else _real_cases(flags)
        # A process holds one model, for evaluation or for one kind of training.
        for _, group in itertools.groupby(
            entries, lambda entry: (entry[1].model, entry[1].job == "train" and entry[0])
        ):
            with contextlib.ExitStack() as stack:
                field = _Field(stack, flags)
                for name, case, work in group:
                    own = list(_rows(name, case, work, field.race(case, work), rate))
                    print(tabulate(own, tablefmt="plain", disable_numparse=True), file=sys.stderr, flush=True)
                    rows += own
    print(tabulate(rows, _HEADERS, "github", disable_numparse=True))


def _real_cases(flags):
    cases = [CASES[name] for name in flags.only]
    return zip(flags.only, cases, process.call("workloads.prepare", cases, flags.data_dir, flags.limit), strict=True)


def _random_cases(flags, folder):
    from benchmarks.synthetic import ROWS

    config = process.call("synthetic.write_model", flags.random, Path(folder))
    cases = {name: CASES[name]._replace(model=folder) for name in ROWS if name in flags.only}
    return [(name, case, process.call("synthetic.work", config, name, flags.limit)) for name, case in cases.items()]


class _Field:
    """The contestants' processes, which idle between their turns."""

    def __init__(self, stack, flags):
        self.stack, self.flags, self.processes = stack, flags, {}

    def race(self, case, work):
        """Each contestant's turns, of which the first only warms it up."""
        names, turns = ["t0x", *(peer for peer in case.peers if peer in self.flags.peers)], {}
        # A GPU holds the training state of one contestant at a time.
        for heat in [[name] for name in names] if self.flags.random and case.job == "train" else [names]:
            entered = [name for name in heat if self.enter(name, case)]
            turns |= {name: [first] for name in entered if (first := self.warm_up(name, case, *work.arguments))}
            for _, name in itertools.product(range(self.flags.repeats), filter(turns.get, entered)):
                turns[name].append(self.turn(name, case, work.arguments))
            if heat != names:
                self.stack.close()
        return turns

    def warm_up(self, name, case, items, *rest):
        """Those that compile need to meet the shapes that they will be timed on. On a GPU, all do."""
        needs_all = self.flags.random or name == "torch.compile" or (name == "t0x" and case.job != "score")
        try:
            return self.turn(name, case, (items if needs_all else items[:4], *rest))
        except RuntimeError as error:  # Such as a GPU's memory running out.
            if name == "t0x":
                raise
            print(f"Left out: {name}: {error}", flush=True)
            return None

    def turn(self, name, case, arguments):
        turn = self.processes[name].submit(process.take_turn, case.job, arguments).result()
        print(f"  {name}: {turn['seconds']:.2f} s", file=sys.stderr, flush=True)
        return turn

    def enter(self, name, case):
        if name not in self.processes:
            own = self.processes[name] = self.stack.enter_context(process.new_process())
            known = TRAINERS if case.job == "train" else CONTESTANTS
            try:
                own.submit(process.enter, known[name], case.model, self.flags.dtype).result()
            except (ImportError, ValueError) as error:  # It is not installed, or lacks the dtype.
                print(f"Left out: {name}: {error}", flush=True)
                self.processes[name] = None
        return self.processes[name]


def _rows(name, case, work, turns, matrix_rate):
    def rate(turn):
        return (turn["answer"] if case.job == "train" else work.amount) / turn["seconds"]

    ours = statistics.median(map(rate, turns["t0x"][1:]))
    for contestant, (warm_up, *own) in turns.items():
        rates, is_peer = sorted(map(rate, own)), contestant != "t0x"
        median = statistics.median(rates)
        yield [
            name,
            f"{work.amount:,} {'tokens' if case.job == 'train' else 'rows'}",
            contestant,
            f"{median:.1f}",
            f"{rates[0]:.1f} to {rates[-1]:.1f}",
            f"{ours / median:.2f}x" * is_peer,
            f"{work.flops * median / work.amount / matrix_rate:.0%}" if work.flops else "",
            f"{warm_up['compile_seconds'] + own[0]['compile_seconds']:.1f}",
            f"{own[-1]['peak_gb']:.2f}",
            _agreement(case, turns["t0x"][1]["answer"], own[0]["answer"]) if is_peer else "",
        ]


def _agreement(case, ours, theirs):
    job = case.job
    if "temperature" in case.settings:
        return f"{statistics.mean(map(len, theirs)):.1f} tokens a text, to {statistics.mean(map(len, ours)):.1f}"
    if job == "generate":
        return f"{sum(a == b for a, b in zip(ours, theirs, strict=True))} equal"
    if job == "score":
        pairs = zip(itertools.chain(*ours), itertools.chain(*theirs), strict=True)
        return f"within {max(abs(a - b) for a, b in pairs):.1e}"
    return ""


if __name__ == "__main__":
    main()
