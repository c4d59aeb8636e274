"""The intermediate graph, and what single passes do to it."""

import itertools
import math
import random

import jax
import numpy as np
import pytest
import torch
from torch import nn

from jaxnative import export, ops
from jaxnative.export import _running
from jaxnative.export._emit.evaluator import Evaluator
from jaxnative.export._ir import sizes
from jaxnative.export._ir.graph import Graph, Node, TensorType, Value
from jaxnative.export._ir.layout import Layout
from jaxnative.export._ir.printer import format_graph
from jaxnative.export._ir.verifier import verify
from jaxnative.export._passes import pipeline
from jaxnative.export._read.expressions import parse_size
from jaxnative.export._rules.bounds import Analysis
from jaxnative.export._rules.calls import CALLS
from jaxnative.export._rules.facts import FACTS
from jaxnative.export.runtime._registry import REGISTERED
from tests.export.conversion import Net, Wrapped, assert_close, assert_follows, rows


def lowered(model):
    return pipeline.lower(model._program, _running.usual_case(model._program, {}))


def test_the_verifier_refuses_a_value_that_is_read_too_early_or_defined_twice():
    x, y = (Value(name, TensorType(np.dtype(np.float32), (2,))) for name in "xy")
    negation = Node("ops.neg", (x,), {}, (y,))
    verify(Graph((x,), (negation,), (y,)))
    closure = Node("runtime.cond", (Graph((), (negation,), (y,)),))
    for graph, message in [
        (Graph((), (negation,), (y,)), "ops.neg reads x"),
        (Graph((x,), (negation, negation), (y,)), "gives y, which is already defined"),
        (Graph((x,), (), (y,)), "the output reads y"),
        (Graph((x,), (closure,), ()), "ops.neg reads x"),
    ]:
        with pytest.raises(ValueError, match=message):
            verify(graph)


def test_a_pure_graph_has_only_public_calls_and_no_dead_ones():
    def function(x):
        y, unused = x.float().contiguous() * 2, x.exp()  # noqa: F841
        with torch.no_grad():
            y[0] += 1
        return nn.functional.dropout(y)

    model = export.from_torch(Wrapped(function), rows(4), dynamic_shapes={})
    assert [
        line.partition(" = ")[2].partition("(")[0]
        for line in format_graph(lowered(model)).splitlines()[1:-1]
    ] == [
        "jax.random.fold_in",
        "ops.mul",
        "jax.lax.stop_gradient",
        "jax.lax.stop_gradient",
        "ops.select",
        "ops.add",
        "ops.select_scatter",
        "runtime.with_gradient_of",
        "ops.select",
        "ops.copy",
        "ops.select_scatter",
        "runtime.with_gradient_of",
        "ops.dropout",
    ]


def test_a_repeated_layer_is_traced_once_and_an_unequal_one_apart(monkeypatch):
    traced = []
    monkeypatch.setitem(
        REGISTERED, "aten.tanh.default", lambda x: traced.append(x) or jax.numpy.tanh(x)
    )
    slopes = [0.1, 0.1, 0.0, 0.1, -0.0]
    module = nn.Sequential(
        *(nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.LeakyReLU(x)) for x in slopes)
    )
    model = export.from_torch(module, rows(4))
    assert_follows(model, module, [rows(5)])
    assert len(traced) == 3


def test_outlining_changes_no_result():
    block = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.BatchNorm1d(3))
    model = export.from_torch(
        Net(lambda self, x: self.block(self.block(x)), block=block), rows(4), dynamic_shapes={}
    )
    program = model._program
    inputs = [
        *((model.params | model.buffers)[name] for name in program.weights),
        rows(4).numpy(),
        jax.random.key(0),
    ]
    graphs = lowered(model), _running.outlined(program, _running.usual_case(program, {}))
    flat, nested = (Evaluator(graph, sizes.Sizes({}), {})(*inputs) for graph in graphs)
    assert len(graphs[1].nodes) < len(graphs[0].nodes)
    assert_close(nested, [torch.tensor(np.asarray(x)) for x in flat])


def test_a_layout_knows_when_pytorch_can_reshape_without_a_copy():
    chance, outcomes = random.Random(0), set()
    for _ in range(300):
        x = torch.zeros(4, 6, 2).permute(chance.sample(range(3), 3))
        x = x[
            tuple(
                slice(None, chance.choice([None, None, 1, 2]), chance.choice([1, 1, 2]))
                for _ in range(3)
            )
        ]
        count = x.numel()
        first = chance.choice([n for n in range(1, count + 1) if count % n == 0])
        y = x.reshape(first, 1, -1)
        ours = Layout(tuple(x.shape), x.stride(), 0).reshaped(tuple(y.shape))
        outcomes.add(ours is None)
        assert (ours is None) == (y.data_ptr() != x.data_ptr())
        assert ours is None or ours.loops() == Layout(tuple(y.shape), y.stride(), 0).loops()
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    "text",
    [
        "a - (b - 1) * -a",
        "(a // b) // (a % 3 + 1) - a // (b // 2 + 1)",
        "(a > b) == (b > 2)",
        "not (a > b or b > 3 and a != 2)",
        "(a if a > b else b) * 2",
        "max(a, b, 3) << 1 | a & 6",
        "math.floor(a / b) + round(a * 1.5, None) + (-a) ** 2",
    ],
)
def test_a_size_is_worked_out_and_spelled_as_python_would(text):
    size = parse_size(text)
    for a, b in itertools.product(range(1, 6), repeat=2):
        scope = {"a": a, "b": b, "np": np, "math": math}
        wanted = eval(text, scope)
        assert sizes.Sizes({sizes.symbol("a"): a, sizes.symbol("b"): b}).of(size) == wanted
        assert eval(repr(size), scope) == wanted


INTEGER_OPS = [
    lambda a, b: a + b,
    lambda a, b: torch.sub(a, b, alpha=3),
    lambda a, b: 7 - a,
    lambda a, b: a * b,
    lambda a, b: a // (b.abs() + 1),
    lambda a, b: a // -1,
    lambda a, b: a % (b.abs() + 1),
    lambda a, b: a & b,
    lambda a, b: a.abs() & b,
    lambda a, b: a ^ b,
    lambda a, b: ~a,
    lambda a, b: a.abs(),
    lambda a, b: a >> 1,
    lambda a, b: a.clamp(-3, 900),
    lambda a, b: a.minimum(b),
    lambda a, b: a.maximum(b * 2),
    lambda a, b: a.cumsum(0),
    lambda a, b: a.sum() + b,
    lambda a, b: a.where(b > 0, 1000),
    lambda a, b: torch.full_like(a, 300),
    lambda a, b: a.sort().indices,
    lambda a, b: a.index_add(0, b * 0, b),
    lambda a, b: a.index_put((b * 0,), b, accumulate=True),
]


def test_the_bounds_of_integers_hold():
    def function(a, b):
        return [op(a.long(), b.long()) for op in INTEGER_OPS]

    ends = torch.tensor([-128, 127, 0, -1], dtype=torch.int8)
    pairs = [
        (ends.repeat(4), ends.repeat_interleave(4)),
        *((x.repeat(16), y.repeat(16)) for x in ends[:2, None] for y in ends[:2, None]),
    ]
    program = export.from_torch(Wrapped(function), tuple(x.clone() for x in pairs[0]))._program
    graph, analysis = pipeline.functional(program).graph, Analysis(16)
    for node in graph.nodes:
        analysis.known |= dict.fromkeys(
            [x for x in node.results if x.type.dtype == np.int64], analysis.of_results(node)
        )
    for pair in pairs:
        for place, (value, result) in enumerate(zip(graph.outputs, function(*pair), strict=True)):
            least, most = analysis.known[value]
            assert -(2**17) < least <= result.min() <= result.max() <= most < 2**17, place


def test_every_op_with_facts_exists():
    assert [name for name in FACTS if name not in CALLS and not hasattr(ops, name)] == []
