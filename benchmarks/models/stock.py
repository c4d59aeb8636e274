"""Runs a graph of ``torch.export`` with the code that a user of JAX would write for each layer.

It has only the operators and options that the benchmark's models use.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array, lax

from benchmarks.workloads.networks import stock_depthwise

Sizes = Sequence[int]


def _per_channel(vector: Array) -> Array:
    return vector[:, None, None]


def _conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    groups: int = 1,
) -> Array:
    if groups > 1:
        y = stock_depthwise(x, weight, stride[0])
    else:
        edges = [(p, p) for p in padding]
        y = lax.conv_general_dilated(x, weight, stride, edges, rhs_dilation=dilation)
    return y if bias is None else y + _per_channel(bias)


def _conv_transpose2d(x: Array, weight: Array, bias: Array, stride: Sizes) -> Array:
    layouts = "NCHW", "OIHW", "NCHW"
    return lax.conv_transpose(x, weight, stride, "VALID", None, layouts, True) + _per_channel(bias)


def _batch_norm(x: Array, *arguments: Any) -> tuple[Array, Sequence[Array]]:
    weight, bias, *running, training, momentum, eps, _ = arguments
    mean, variance = (x.mean((0, 2, 3)), x.var((0, 2, 3))) if training else running
    if training:
        count = x.size // len(mean)
        pairs = zip(running, (mean, variance * count / (count - 1)), strict=True)
        running = [old + momentum * (new - old) for old, new in pairs]
    factor = weight * lax.rsqrt(variance + eps)
    return (x - _per_channel(mean)) * _per_channel(factor) + _per_channel(bias), running


def _max_pool2d(x: Array, size: Sizes, stride: Sizes = (), padding: Sizes = (0, 0)) -> Any:
    edges = [(p, p) for p in (0, 0, *padding)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, *size), (1, 1, *(stride or size)), edges)


def _dropout(x: Array, p: float, train: bool, *, key: Array) -> Array:
    if not (train and p):
        return x
    return jnp.where(jax.random.bernoulli(key, 1 - p, x.shape), x / (1 - p), 0)


def _attention(
    q: Array, k: Array, v: Array, mask: Array, p: float = 0, *, scale: float, key: Array
) -> Array:
    weights = jax.nn.softmax(jnp.where(mask, q @ k.mT * scale, -jnp.inf))
    return _dropout(weights, p, True, key=key) @ v


def _lstm(x: Array, states: list[Array], params: list[Array], *options: Any, key: Array) -> Any:
    _, layers, p, train, _, _ = options

    def step(weight: Array, state: tuple[Array, Array], projected: Array) -> Any:
        i, f, g, o = jnp.split(projected + state[0] @ weight.T, 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    x = x.swapaxes(0, 1)
    for layer in range(layers):
        x = _dropout(x, p, train and layer > 0, key=jax.random.fold_in(key, layer))
        w_ih, w_hh, b_ih, b_hh = params[4 * layer : 4 * layer + 4]
        state = states[0][layer], states[1][layer]
        _, x = lax.scan(functools.partial(step, w_hh), state, x @ w_ih.T + b_ih + b_hh)
    return x.swapaxes(0, 1), None, None


def _embedding(table: Array, indices: Array, padding: int = -1) -> Array:
    rows = table[indices]
    if padding < 0:
        return rows
    return jnp.where(indices[..., None] == padding, lax.stop_gradient(rows), rows)


_RANDOM: dict[str, Callable[..., Any]] = {
    "dropout": _dropout,
    "lstm": _lstm,
    "scaled_dot_product_attention": _attention,
}
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add eq ge getitem le mul ne neg sub".split()},
    **{name: getattr(jnp, name) for name in "arange cos cumsum sin tanh zeros".split()},
    "__and__": operator.and_,
    "adaptive_avg_pool2d": lambda x, size: x.mean((2, 3), keepdims=True),
    "addmm": lambda bias, a, b: a @ b + bias,
    "cat": jnp.concatenate,
    "conv2d": _conv2d,
    "conv_transpose2d": _conv_transpose2d,
    "diff": jnp.diff,
    "embedding": _embedding,
    "gather": lambda x, axis, indices: jnp.take_along_axis(x, indices, axis),
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "hardtanh": jnp.clip,
    "index": lambda x, indices: x[tuple(indices)],
    "layer_norm": lambda x, shape, w, b, eps, _: jax.nn.standardize(x, epsilon=eps) * w + b,
    "linear": lambda x, weight, bias=0: x @ weight.T + bias,
    "max_pool2d": _max_pool2d,
    "mean": lambda x, axes, keep: x.mean(axes, keepdims=keep),
    "new_ones": lambda x, shape: jnp.ones(shape, bool),
    "pow": lambda x, exponent: x ** int(exponent),
    "relu": jax.nn.relu,
    "rsqrt": lax.rsqrt,
    "select": lambda x, axis, index: lax.index_in_dim(x, index, axis, keepdims=False),
    "silu": jax.nn.silu,
    "slice": lambda x, axis, start, end: x[*[slice(None)] * axis, start : min(end, x.shape[axis])],
    "split": lambda x, size, axis: jnp.split(x, x.shape[axis] // size, axis),
    "transpose": jnp.swapaxes,
}
_RESHAPES = "alias contiguous flatten reshape unsqueeze view".split()


def _call(node: torch.fx.Node, values: dict[str, Any], key: Array) -> Any:
    name = getattr(node.target, "overloadpacket", node.target).__name__  # type: ignore[union-attr]
    args: Any = torch.fx.node.map_arg(node.args, lambda each: values[each.name])
    recorded: Any = node.meta.get("val")
    if name in _RESHAPES:
        return args[0].reshape(recorded.shape)
    if name == "expand":
        return jnp.broadcast_to(args[0], recorded.shape)
    if name == "to":
        dtype = str(recorded.dtype).removeprefix("torch.")
        return args[0].astype(jax.dtypes.canonicalize_dtype(dtype))
    if name == "batch_norm":
        result, running = _batch_norm(*args)
        values.update(zip(map(str, node.args[3:5]), running, strict=True))
        return result
    if name == "add_":
        values[str(node.args[0])] = args[0] + args[1]
        return values[str(node.args[0])]
    if random := _RANDOM.get(name.removesuffix("_")):
        return random(*args, **node.kwargs, key=jax.random.fold_in(key, len(values)))
    return None if name == "_assert_tensor_metadata" else _OPERATORS[name](*args)


def convert(module: torch.nn.Module, example: torch.Tensor) -> Callable[..., Any]:
    """A function like ``Model.apply``, for the same parameters and buffers."""
    exported = torch.export.export(module, (example,), strict=False)
    first_names = {id(tensor): name for name, tensor in module.named_parameters()}
    signature = exported.graph_signature
    params_by_input = {
        placeholder: first_names[id(module.get_parameter(name))]
        for placeholder, name in signature.inputs_to_parameters.items()
    }

    def apply(params: Any, buffers: Any, x: Array, *, key: Array) -> Any:
        values = {placeholder: params[name] for placeholder, name in params_by_input.items()}
        values |= {each: buffers[name] for each, name in signature.inputs_to_buffers.items()}
        values[str(signature.user_inputs[0])] = x
        with jax.default_matmul_precision("highest"):
            for node in exported.graph.nodes:
                if node.op == "call_function":
                    values[node.name] = _call(node, values, key)
        buffers = {name: values[each] for each, name in signature.inputs_to_buffers.items()}
        return values[str(signature.user_outputs[0])], buffers

    return apply
