"""What the tests of several layers share."""

import re

import jax
import torch

SINGLE = (torch.float32, torch.bfloat16)


def unit(make, *shape, **kwargs):
    return make(*shape, low=-1, high=1, **kwargs)


def dense(make, rows, columns):
    """A weight that keeps its input's size, and a bias."""
    bound = columns**-0.5
    return make(rows, columns, low=-bound, high=bound), unit(make, rows)


def replaced(arguments, index, value):
    return [*arguments[:index], value, *arguments[index + 1 :]]


def lowered(function, *arguments, platform):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def assert_half_operands(op, call):
    """On GPU and TPU, every product takes bfloat16 at the default precision, and gives float32."""
    for platform in ("cuda", "tpu"):
        text = lowered(lambda arrays: call.apply_jax(op, arrays), call.arrays(), platform=platform)
        products = re.findall("dot_general.*", text)
        assert products
        for product in products:
            assert re.findall(r"b?f\d\d(?=>)", product) == ["bf16", "bf16", "f32"], product
            assert "HIGHEST" not in product


def on_batch_shards(op, call, axes):
    """Runs ``op`` on an explicit mesh, with the call's first tensors split along ``axes``."""
    arrays = call.arrays()
    with jax.set_mesh(jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))):
        for index, axis in enumerate(axes):
            if axis is not None:
                arrays[index] = jax.device_put(arrays[index], jax.P(*[None] * axis, "batch"))
        return call.apply_jax(op, arrays)
