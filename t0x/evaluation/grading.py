"""An exam, put to a model a part at a time."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tqdm.auto import tqdm

import t0x
from t0x.errors import T0xError
from t0x.evaluation.caveats import caveats
from t0x.evaluation.exam import Exam
from t0x.evaluation.journal import Journal
from t0x.evaluation.methods import Posed, pose
from t0x.evaluation.metrics import TaskResult, measure, summarize
from t0x.evaluation.predictions import Prediction, Predictions
from t0x.evaluation.results import Results
from t0x.runtime import hosts
from t0x.scoring.request import Request, Score
from t0x.scoring.scorer import Scorer, Timing
from t0x.tasks.questions import Invalid, Question
from t0x.tasks.splits import TaskRows
from t0x.tokens.encoding import Encoding

log = logging.getLogger(__name__)

CALLS_PER_PART = 256  # Enough to pack well, and few enough that memory stays flat and a kill loses little.
_LEAST_TOKENS = 100  # That a row counts for, since a short one takes nearly as much memory.


class Item(NamedTuple):
    part: TaskRows
    question: Question
    posed: Posed


@dataclass
class _Unasked:
    skipped: int = 0
    invalid: list[dict[str, Any]] = field(default_factory=list)


def grade(exam: Exam, scorer: Scorer, journal: Journal) -> Results:
    settings, model = exam.settings, scorer.model
    encoding = model.encoding(settings)
    unasked = [_Unasked() for _ in exam.parts]
    parts = _in_parts(items(exam, encoding, unasked), CALLS_PER_PART * scorer.batch_tokens * model.layout.replicas)
    predictions, timings = Predictions(), [Timing()]
    total = sum(len(exam.row_numbers(part)) for part in exam.parts)
    bar = tqdm(total=total, desc="Scoring", unit="row", leave=False, mininterval=1, disable=not hosts.is_leader())
    with bar, ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, parts)
        is_last = False
        while not is_last:
            own, is_last = upcoming.result()
            upcoming = upcoming if is_last else pool.submit(next, parts)
            scorer.timing = Timing()

            def show(done: float, before: int = len(predictions), count: int = len(own)) -> None:
                bar.update(before + round(done * count) - bar.n)

            answers = _answer(own, scorer, encoding, journal, is_last, show)
            predictions.extend(
                _predict(*pair).decided(settings.normalization) for pair in zip(own, answers, strict=True)
            )
            timings.append(scorer.timing)
    if journal.reused:
        log.info("Reused %d of %d parts from the run that was stopped.", journal.reused, len(timings) - 1)
    if not predictions:
        exam.check(encoding)
    blank = [
        TaskResult(
            part.task.dataset.name, part.split, part.task.template.name, part.task.name, own.skipped, own.invalid
        )
        for part, own in zip(exam.parts, unasked, strict=True)
    ]
    tasks = measure(blank, predictions, [part.task.template.metrics for part in exam.parts])
    used = {"dtype": scorer.dtype, "step": model.step, "t0x_version": t0x.__version__}
    return Results(
        settings=settings.model_dump(mode="json", exclude={"output_dir"}) | used,
        tasks=tasks,
        datasets=summarize(tasks, model.trained_on),
        missing=exam.missing,
        warnings=list(caveats(exam, tasks, model)),
        timing={name: sum(getattr(timing, name) for timing in timings) for name in dataclasses.asdict(timings[0])},
        predictions=predictions,
    )


def items(exam: Exam, encoding: Encoding, unasked: Sequence[_Unasked] = ()) -> Iterator[Item]:
    """Every question with its tokens. The rows that give none are noted in `unasked`."""
    for part, own in zip(exam.parts, unasked or [_Unasked() for _ in exam.parts], strict=True):
        for question in exam.questions(part, encoding):
            if isinstance(question, Invalid):
                if part.task.is_strict:
                    raise part.fault(*question)
                own.invalid.append(question._asdict())
            elif question is None:
                own.skipped += 1
            else:
                try:
                    yield Item(part, question, pose(question, part.task.dataset, encoding, exam.settings))
                except T0xError as error:
                    raise part.fault(question.row, error) from error


def _in_parts(all_items: Iterator[Item], tokens: int) -> Iterator[tuple[list[Item], bool]]:
    """And whether each is the last."""
    own: list[Item] = []
    size = 0
    for item in all_items:
        if size >= tokens:
            yield own, False
            own, size = [], 0
        own.append(item)
        pairs = item.posed.pairs
        length = sum(map(len, {pair.context for pair in pairs})) + sum(len(pair.continuation) for pair in pairs)
        size += max(length, _LEAST_TOKENS)
    yield own, True


def as_requests(own: Sequence[Item]) -> list[Request]:
    return [
        Request(context, [pair.continuation for pair in pairs])
        for item in own
        for context, pairs in itertools.groupby(item.posed.pairs, key=lambda pair: pair.context)
    ]


def _answer(
    own: Sequence[Item],
    scorer: Scorer,
    encoding: Encoding,
    journal: Journal,
    is_last: bool,
    show: Callable[[float], None],
) -> Sequence[Any]:
    """For each item, the tokens that were generated, or the scores of its pairs."""
    starts: list[Any] = [(item.posed.pairs[0].context, item.posed.limit) for item in own if item.posed.limit]
    if starts:
        return list(journal.answer(starts, lambda: scorer.generate(starts, encoding.is_finished, show), is_last))
    requests = as_requests(own)
    scores = journal.answer(requests, lambda: scorer.score(requests, show), is_last)
    remaining = (Score(*score) for row in scores for score in row)
    by_item = [list(itertools.islice(remaining, len(item.posed.pairs))) for item in own]
    for item, own_scores in zip(own, by_item, strict=True):
        if not all(math.isfinite(score.log_likelihood) for score in own_scores):
            raise T0xError(
                f"Row {item.question.row} of {item.part.task.name} got a non-finite score. The model's weights hold "
                "NaN or infinity, or its activations overflow."
            )
    return by_item


def _predict(item: Item, answer: Sequence[Any]) -> Prediction:
    (part, question, posed), prompt = item, item.question.prompt
    fields: dict[str, Any] = {
        "truncated": any(one.cut_a_field for one in (prompt, *question.shots)) or any(p.truncated for p in posed.pairs),
        "unknown_tokens": posed.unknown_tokens or None,
    }
    if posed.limit:
        fields |= {"choices": (), "scores": (), "tokens": (len(answer),), "target": prompt.target or None}
    else:
        own = answer[: len(question.choices)]
        fields |= {
            "choices": question.choices,
            "scores": tuple(score.log_likelihood for score in own),
            "tokens": tuple(score.tokens for score in own),
            "target": prompt.target_index if prompt.target else None,
            "credits": prompt.credits and tuple(prompt.credits[choice] for choice in question.choices),
        }
    dataset, template = part.task.dataset.name, part.task.template.name
    return Prediction(dataset, part.split, template, question.row, posed.input, **fields, **posed.details(answer))
