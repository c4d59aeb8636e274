import pytest

from jaxnative.export._ir.verifier import verify
from jaxnative.export._passes import pipeline


@pytest.fixture(autouse=True)
def _verified_after_each_pass(monkeypatch):
    stages = pipeline.stages

    def verified(program, case):
        for name, graph in stages(program, case):
            verify(graph)
            yield name, graph

    monkeypatch.setattr(pipeline, "stages", verified)
