"""Operators that are one kernel for an op, fake quantization, and numbers in place of tensors."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization

from jaxnative import export
from tests.export.conversion import (
    Net,
    Wrapped,
    assert_agrees,
    assert_close,
    assert_follows,
    printed,
    quiet_torch,
    rows,
    through_file,
)

aten = torch.ops.aten


def test_the_attention_kernels_of_a_gpu():
    def kernels(q, k, bias):
        return (
            aten._scaled_dot_product_efficient_attention(q, k, k, bias, False, scale=0.3)[0],
            aten._scaled_dot_product_cudnn_attention(q, k, k, None, False, 0.0, True)[0],
            aten._scaled_dot_product_flash_attention(q, k[:, :1], k[:, :1])[0],
        )

    q, k, bias = torch.randn(2, 2, 4, 8), torch.randn(2, 2, 6, 8), torch.randn(2, 2, 4, 6)
    model = through_file(torch.export.export(Wrapped(kernels), (q, k, bias)))
    wanted = (
        F.scaled_dot_product_attention(q, k, k, bias, scale=0.3),
        F.scaled_dot_product_attention(q, k, k, is_causal=True),
        F.scaled_dot_product_attention(q, k[:, :1], k[:, :1], enable_gqa=True),
    )
    assert_close(model(q.numpy(), k.numpy(), bias.numpy()), wanted)


@pytest.mark.parametrize(
    ("kernel", "error"),
    [
        (lambda q, k: aten._scaled_dot_product_flash_attention(q, k, k)[1], "only its first"),
        (
            lambda q, k: aten._scaled_dot_product_flash_attention(q, k, k, 0.0, True)[0],
            "their ends",
        ),
    ],
)
def test_what_only_the_kernel_does_is_refused(kernel, error):
    program = torch.export.export(Wrapped(kernel), (torch.ones(1, 2, 4, 8), torch.ones(1, 2, 6, 8)))
    with pytest.raises(ValueError, match=error):
        export.from_torch(program)


def test_a_decomposed_file_updates_its_running_statistics():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, momentum=0.3))
    with quiet_torch():
        program = torch.export.export(module, (rows(5),)).run_decompositions()
    model = through_file(program, allow="graph_gradient")
    assert_follows(model, module, [rows(5, 1), rows(5, 2)])


def test_quantization_aware_training():
    torch.manual_seed(0)
    module = nn.Sequential(quantization.QuantStub(), nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated this interface.
        module.qconfig = quantization.get_default_qat_qconfig("x86")
        module = quantization.prepare_qat(module)
    fresh = export.from_torch(module, (rows(5),))
    with pytest.raises(ValueError, match="take their shapes in their first call"):
        fresh(rows(5).numpy())
    module(rows(5))
    module[3].apply(quantization.disable_observer)
    model = export.from_torch(module, (rows(5),))
    assert_follows(model, module, [2 * rows(6, 1), rows(6, 2)], apply=printed(model))


def test_a_model_that_rounds_by_itself_takes_any_batch(exhaustive):
    def code(self, x):
        y, scale = self.layer(x), self.w.abs() / 9
        return (
            torch.fake_quantize_per_tensor_affine(y, 0.1, 3, -8, 7),
            torch._fake_quantize_learnable_per_channel_affine(y, scale, self.w * 2, 1, -8, 7, 0.5),
            self.observing(y) if exhaustive else y,  # It branches on its switches.
        )

    module = Net(code, observing=quantization.FakeQuantize())
    module(rows(4))
    assert_follows(export.from_torch(module, (rows(4),)), module, [3 * rows(6, 1)])


def test_bools_are_scattered_and_dtypes_are_promoted():
    def code(x):
        index, blank = x.argmax(1, keepdim=True), torch.zeros_like(x, dtype=torch.bool)
        wide = x.half().to(torch.promote_types(torch.float16, torch.result_type(x, 1)))
        scattered = [blank.scatter(1, index, value) for value in (True, 1, 1.0, x > 0)]
        return *scattered, blank.clone().scatter_(1, index, True), x.scatter(1, index, False), wide

    module = Wrapped(code)
    assert_agrees(export.from_torch(module, (rows(4),)), module, rows(5, 1))
