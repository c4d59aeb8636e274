"""ATen's resizing operators against PyTorch."""

import torch

from tests.harness import Call, OpInfo, Row, suite

aten = torch.ops.aten


def row(name, rank, *align_corners):
    def samples(make):
        x = make(2, 1, *(3, 4, 5)[:rank])
        yield Call(x, [5, 3, 6][:rank], *align_corners, *[1.75, 0.8, 1.25][:rank])
        yield Call(x, None, *align_corners, [1.5] * rank)
        yield Call(x[0], [2] * rank, *align_corners)
        yield Call(x, [2] * rank, *align_corners, [1.5] * rank)

    name = f"upsample_{name}"
    operator = getattr(aten, name if hasattr(aten, name) else f"_{name}")
    entries = ["_upsample_bilinear2d_aa"] * (name == "upsample_bilinear2d_aa")
    # The tests of interpolate hold the gradients, which take the same path.
    options = {"opinfo": OpInfo(*entries, differentiable=True), "differentiable": False}
    return Row(name, samples, operator, (torch.float32,), **options)


TestUpsampling = suite(
    *(row(f"{mode}{rank}d", rank) for mode in ("nearest", "nearest_exact") for rank in (1, 2, 3)),
    row("linear1d", 1, False),
    row("bilinear2d", 2, True),
    row("trilinear3d", 3, False),
    *(
        row(name, 2, False)
        for name in ("bicubic2d", "bilinear2d_aa", "bicubic2d_aa", "lanczos2d_aa")
    ),
)
