import io
import sys
from types import SimpleNamespace

from t0x.runtime import progress


def run(monkeypatch, steps, seconds_each, **options):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.Progress("Training", steps, "step", **options) as shown:
        for step in range(steps):
            clock.now += seconds_each
            shown.note = f"loss {step}"
            shown.update()


def test_redirected_progress_is_plain_lines(monkeypatch, capsys):
    run(monkeypatch, 7, 4)
    assert capsys.readouterr().err == (
        "Training: 3 of 7 steps in 00:12, about 00:16 left, loss 2\n"
        "Training: 6 of 7 steps in 00:24, about 00:04 left, loss 5\n"
        "Training: 7 of 7 steps in 00:28, loss 6\n"
    )


def test_a_short_job_says_nothing_unless_asked_and_a_long_one_little(monkeypatch, capsys):
    run(monkeypatch, 5, 1)
    assert capsys.readouterr().err == ""
    run(monkeypatch, 5, 1, leave=True)
    assert capsys.readouterr().err == "Training: 5 of 5 steps in 00:05, loss 4\n"
    run(monkeypatch, 86_400, 1)
    assert 288 <= capsys.readouterr().err.count("\n") < 340  # One in five minutes, and more at first.


def test_a_terminal_gets_a_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    run(monkeypatch, 3, 20, leave=True)
    assert "\rTraining: 100%" in terminal.getvalue()
