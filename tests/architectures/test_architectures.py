"""Every architecture that the manual lists as matching does, and no other gives a wrong result."""

import pytest

from jaxnative import export
from tests.architectures import page
from tests.architectures.catalog import TASKS
from tests.architectures.trial import Outcome, Status, trial

SMALLEST = "CTRLLMHeadModel"


@pytest.mark.usefixtures("only_if_exhaustive")
@pytest.mark.parametrize("name", TASKS)
def test_matches_pytorch_or_is_refused(name):
    status, detail = trial(name)
    if status in (Status.REFUSED, Status.NOT_BUILT) and name not in page.listed_as_matching():
        pytest.xfail(f"{status}: {detail}")
    assert status == Status.MATCHES, detail


def test_a_fault_in_train_mode_alone_is_found(monkeypatch):
    convert = export.from_torch

    def with_a_fault(module, **options):
        if not module.training:
            return convert(module, **options)
        with module.lm_head.register_forward_hook(lambda _, inputs, output: 1.001 * output):
            return convert(module, **options)

    monkeypatch.setattr(export, "from_torch", with_a_fault)
    status, detail = trial(SMALLEST)
    assert status == Status.WRONG
    assert detail.startswith("In train mode")


def test_the_page_groups_refusals_by_cause(monkeypatch, tmp_path):
    error = "In train mode, ValueError: it has a size that depends on values (modeling_a.py:7)"
    outcomes = {
        "BertForMaskedLM": Outcome(Status.REFUSED, error),
        "GPT2LMHeadModel": Outcome(Status.MATCHES, "†"),
    }
    monkeypatch.setattr(page, "PATH", tmp_path / "page.md")
    page.PATH.write_text(text := page.render(outcomes, versions="of today"), "utf-8")
    assert "| A size depends on values | BertForMaskedLM (train mode, modeling_a.py:7) |" in text
    assert page.listed_as_matching() == {"GPT2LMHeadModel"}
