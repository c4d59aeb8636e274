"""The one command for an accelerator works, here on CPU at tiny sizes."""

import pytest

from benchmarks.accelerator import __main__ as command
from benchmarks.accelerator import rows, worker


@pytest.fixture
def report(tmp_path, monkeypatch):
    """The command sets variables for its processes, which other tests should not inherit."""
    for name, value in command.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    return tmp_path / "new" / "report.md"


def test_runs_the_tests_and_reports_each_row(report, exhaustive):
    """CI takes one row of each kind."""
    names = rows.ROWS if exhaustive else ["ViT step", "Padded causal attention", "AdamW, float32"]
    options = "--tiny", "--no-compile", "--rounds=1", "--jobs=2", "--seconds=3000"
    status = command.main(["|".join(names), *options, f"--report={report}"])
    text = report.read_text()
    assert status == 0, text
    assert "Tests passed: 1 passed" in text
    assert all(f"| {name}, tiny |" in text for name in names)
    assert "- ViT step: attention(bfloat16" in text


def test_a_row_that_runs_out_of_time_fails(report):
    options = ["Llama", "--tiny", "--no-tests", "--seconds=0.01", f"--report={report}"]
    assert command.main(options) == 1
    assert "It ran out of time." in report.read_text()


def test_a_wrong_result_fails(monkeypatch):
    name = "Causal attention"
    job = rows.ROWS[name].build(True)
    doubled = job._replace(ours=lambda *arrays: 2 * job.ours(*arrays)[0])
    monkeypatch.setitem(rows.ROWS, name, rows.ROWS[name]._replace(build=lambda tiny: doubled))
    with pytest.raises(AssertionError, match="and PyTorch's is"):
        worker.measure(name, True, False, 1, lambda: None)


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "no accelerator"), (["nothing"], "no row matches 'nothing'")]
)
def test_refuses_what_it_cannot_run(report, arguments, message, capsys):
    with pytest.raises(SystemExit):
        command.main(arguments)
    assert message in capsys.readouterr().err
