"""The benchmark of whole models runs, and its check can fail."""

import pytest
import torch

from benchmarks import training
from benchmarks.models import __main__ as command
from benchmarks.models import contests, modules

TINY = modules.Subject("tiny", lambda: modules.Recurrent(8), lambda: torch.randint(9, (16, 32)))


def test_prints_a_row_for_each_job(monkeypatch, capsys):
    monkeypatch.setattr(command, "SUBJECTS", {"LSTM": TINY})
    command.main(["--rounds", "1"])
    rows = [line for line in capsys.readouterr().out.splitlines() if "LSTM, tiny" in line]
    assert len(rows) == len(command.JOBS)


def test_a_step_that_changes_nothing_is_refused():
    contest = contests.training(TINY, with_compile=False)
    module, *_ = contests._prepared(TINY)
    with pytest.raises(AssertionError):
        contest.check((dict(module.named_parameters()), {}), contest.pytorch())


def test_the_training_benchmark_prints_each_form(capsys):
    training.main("--layers 2 --width 8 --vocabulary 64 --turns 1".split())
    printed = capsys.readouterr().out
    assert all(f"| 2 layers, {form} |" in printed for form in training.FORMS)
    assert "| From its logits |" in printed
