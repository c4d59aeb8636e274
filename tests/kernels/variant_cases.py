"""For each variant of each kernel, a call that takes it."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxnative import linalg, ops, optim
from jaxnative._kernels.attention.decoding import reads_cache
from jaxnative._kernels.optim import one_pass, stacks
from jaxnative._kernels.reduce.running import running_count
from jaxnative._xla.bitcasts import bitcast
from jaxnative.nn import functional as F

BF16, F16 = jnp.bfloat16, jnp.float16
LONG = 2**15 + 3
KEY = np.uint32([0, 7])


class Case(NamedTuple):
    """``function(*operands())`` takes a variant of each of ``kernels`` on each of ``platforms``.

    Attributes:
        platforms: The keys of the variants, such as ``"cpu accelerator"``.
        tolerance: The largest error, as a share of the largest element of each result.
        differentiable: Whether to compare the gradients of the float operands too.
    """

    kernels: str
    platforms: str
    function: Any
    operands: Any
    tolerance: float = 1e-5
    differentiable: bool = True
    x64: bool = False


def normal(*shapes, dtype=np.float32):
    def operands():
        random = np.random.default_rng(0)
        return [random.standard_normal(shape).astype(dtype) for shape in shapes]

    return operands


def tied(*shape):
    return lambda: [normal(shape)()[0].round()]


def integers(high, *shape):
    return lambda: [np.random.default_rng(0).integers(0, high, shape, np.int32)]


def _each(names, x):
    return [getattr(ops, name)(x) for name in names.split()]


def _first_step(opt, param, grad):
    return opt.step(param, grad, opt.init(param))[0]


def _lstm(x, h, *weights):
    weights = [weight / 8 for weight in weights]
    return ops.lstm(x, (h, h), weights, False, 1, 0.0, False, False)


def _dropout_rates(x):
    """The draws differ. The rate is compared, with that of each pair of nearby elements."""
    kept = ops.dropout(KEY, x, 0.3, True) != 0
    return [kept.mean(), *((kept[:, gap:] & kept[:, :-gap]).mean() for gap in range(1, 5))]


def _grouped(a, b):
    return F.grouped_mm(a, b, offs=np.int32([3, 3, 14]))


def _bitcasts(x):
    return (bits := bitcast(x, np.int64)), bitcast(bits, np.float64)


ANY_ARGUMENT = "sin cos tan atan tanh asinh exp exp2 expm1 erf"
WITHIN_ONE = "asin acos atanh log1p"
ABOVE_ONE = "acosh log2 log10 lgamma digamma"

CASES = {
    "elementary": Case(
        f"{ANY_ARGUMENT} {WITHIN_ONE} {ABOVE_ONE} atan2",
        "cpu",
        lambda x, y: [
            *_each(ANY_ARGUMENT, x.clip(-1.4, 1.4)),
            *_each(WITHIN_ONE, x / 5),
            *_each(ABOVE_ONE, x * x + 1.1),
            ops.atan2(x, y),
        ],
        normal(64, 64),
    ),
    "zeta": Case("zeta", "cpu", lambda q: ops.special_zeta(3.0, q * 3), normal(16)),
    "pow": Case("pow hoist_scalar", "cpu", lambda x: ops.pow(x * x + 1, 1.7), normal(LONG)),
    "fmod": Case("fmod", "cpu", lambda a, b: ops.fmod(a * 9, b), normal(LONG, LONG)),
    "division": Case("division", "accelerator", ops.div, normal(999, 999), 1e-7),
    "bitcast": Case("bitcast_float64", "tpu", _bitcasts, normal(99, dtype=float), 0, False, True),
    "half_product": Case(
        "half_product", "accelerator", ops.mm, normal((5, 9), (9, 7), dtype=BF16), 1e-2
    ),
    "tiny_products": Case("matmul", "cpu", ops.bmm, normal((32, 4, 5), (32, 5, 6))),
    "einsum": Case(
        "einsum",
        "accelerator",
        functools.partial(ops.einsum, "ab,bc,cd->ad"),
        normal((4, 5), (5, 6), (6, 7), dtype=BF16),
        2e-2,
    ),
    "determinant": Case("small_determinant", "cpu", linalg.det, normal((9, 3, 3))),
    "grouped_rows": Case(
        "grouped_rows", "tpu accelerator", _grouped, normal((16, 8), (3, 8, 4), dtype=BF16), 1e-2
    ),
    "linear": Case("linear materialize", "cpu", F.linear, normal((2, 3, 128), (130, 128))),
    "linear_of_many_rows": Case("linear", "cpu", F.linear, normal((70, 128), (130, 128))),
    "linear_of_one_row": Case(
        "linear", "cpu", F.linear, normal((1, 128), (130, 128), dtype=BF16), 1e-2
    ),
    "convolution": Case(
        "convolution",
        "cpu cuda",
        functools.partial(ops.conv2d, padding=1),
        normal((4, 8, 24, 24), (6, 8, 3, 3)),
        2e-3,
    ),
    "transposed_convolution": Case(
        "transposed_convolution",
        "cpu cuda",
        functools.partial(ops.conv_transpose2d, stride=2, groups=2),
        normal((2, 4, 5, 5), (4, 3, 3, 3)),
        2e-3,
    ),
    "pad": Case("pad", "cpu", lambda x: F.pad(x, (2, 1, 1, 3), "reflect"), normal((2, 5, 6))),
    "average_pooling": Case(
        "window_sum", "cpu", lambda x: F.avg_pool2d(x, 3, 2), normal((2, 7, 9))
    ),
    "max_pooling": Case(
        "window_max opaque_false", "cpu", lambda x: F.max_pool2d(x, 2), normal((4, 128, 130))
    ),
    "max_pooling_derivative": Case(
        "window_max_derivative",
        "cpu accelerator",
        lambda x: F.max_pool2d(x, 3, 2, 1),
        normal((4, 128, 130)),
    ),
    "long_windows": Case(
        "window_argmax best_candidate",
        "cpu",
        lambda x: [ops.adaptive_max_pool1d(x, size) for size in (2, 3, 20)],
        tied(3, 6, 1000),
        0,
    ),
    "lstm": Case("recurrence", "cpu", _lstm, normal((3, 2, 4), (1, 2, 64), (256, 4), (256, 64))),
    "lstm_of_many_rows": Case(
        "recurrence", "cpu", _lstm, normal((9, 8, 4), (1, 8, 64), (256, 4), (256, 64))
    ),
    "layer_norm": Case(
        "reciprocal_root recompute",
        "cpu",
        lambda x, weight: F.layer_norm(x, (130,), weight),
        normal((130, 130), 130),
    ),
    "norm_variance": Case(
        "norm_variance",
        "accelerator",
        lambda x: [F.layer_norm(x * size + mean, (64,)) for size, mean in [(1, 1e3), (1e30, 0)]],
        normal((5, 64)),
    ),
    "dropout": Case(
        "dropout_mask", "accelerator", _dropout_rates, normal((512, 1023)), 1e-2, False
    ),
    "rejection": Case(
        "rejection_sampling", "cpu", lambda x: ops.poisson(KEY, x * x + 20), normal(LONG), 0, False
    ),
    "argsort": Case("argsort", "cpu", ops.argsort, integers(99, 40, 900), 0),
    "unique": Case(
        "unique_integers",
        "cpu",
        lambda x: ops.unique(x, return_inverse=True, return_counts=True, size=99),
        integers(90, 5000),
        0,
    ),
    "sort_integers": Case(
        "sort_integers", "cpu", lambda x: ops.unique(x, size=50), integers(40, 99), 0
    ),
    "topk": Case("topk", "cpu", lambda x: ops.topk(x, 3), normal((2, 999)), 0),
    "kthvalue": Case("select_ranks", "cpu", lambda x: ops.kthvalue(x, 77), normal((2, 1100)), 0),
    "nonzero": Case(
        "true_positions", "cpu", lambda x: ops.where(x == 0, size=999), integers(99, 2**16 + 5), 0
    ),
    "counts": Case(
        "running_count", "cpu", lambda x: running_count(x, 2**20, np.int32), integers(9, LONG), 0
    ),
    "max": Case("integer_max", "cpu", lambda x: ops.amax(x, 1), normal((3, 301)), 0),
    "prod": Case("prod", "cpu", lambda x: ops.prod(1 + x / 9, 1), normal((3, 301))),
    "scans": Case(
        "cumsum cumprod cummax",
        "cpu",
        lambda x: [ops.cumsum(x, 0), ops.cumprod(1 + x / 9, 0), ops.cummax(x.reshape(80, -1), 1)],
        normal((5, 2**13)),
    ),
    "scans_of_many_rows": Case(
        "running_argmax",
        "cpu",
        lambda x: [ops.cummax(x, 1), ops.cummin(jnp.where(x > 1, np.nan, x), 1)[1]],
        tied(40, 9, 100),
        0,
    ),
    "logic": Case(
        "logic",
        "cpu",
        lambda x, y: [f(x, y) for f in (ops.logical_and, ops.logical_or, ops.logical_xor)],
        lambda: [np.arange(LONG) % 3 * 256, np.arange(LONG) % 5 / 8],
        0,
        False,
    ),
    "distances": Case(
        "short_sum",
        "cpu",
        lambda x, y: [ops.cdist(x, y, p, "donot_use_mm_for_euclid_dist") for p in (1, 2)],
        normal((2, 1, 50, 3), (3, 40, 3)),
    ),
    "variance": Case("variance", "cpu", lambda x: ops.var_mean(x + 9, 1), normal((2, LONG))),
    "norm": Case(
        "euclidean_norm",
        "cpu",
        lambda x: [linalg.vector_norm(x * size) for size in (1, 1e-30, 1e30)],
        normal(9),
        differentiable=False,
    ),
    "segments": Case(
        "segment_reduce",
        "cpu",
        lambda x: ops.segment_reduce(x, "sum", lengths=np.int32([700, 0, 299])),
        normal((999, 2)),
    ),
    "tile": Case("tile", "cpu", lambda x: ops.tile(x, (2, 3)), normal((2, 999))),
    "roll": Case("roll", "cpu", lambda x: ops.roll(x, -7, 1), normal((2, LONG)), 0),
    "chunked_head": Case(
        "head_weight_gradient",
        "cpu",
        lambda x, weight: F.linear_cross_entropy(x, weight, np.arange(5) * 500, options=2),
        normal((5, 4), (2100, 4)),
    ),
    "muon": Case(
        "orthogonalize_product",
        "accelerator",
        functools.partial(_first_step, optim.Muon(lr=1.0)),
        normal((6, 9), (6, 9)),
        1e-2,
        False,
    ),
    "adam": Case(
        "optimizer_step opaque_indices",
        "cpu",
        functools.partial(_first_step, optim.Adam(lr=1.0)),
        normal(one_pass.SMALLEST, one_pass.SMALLEST),
        differentiable=False,
    ),
    "adam of many leaves": Case(
        "stacked_optimizer_step",
        "cpu",
        lambda *rows: _first_step(optim.Adam(lr=1.0), *map(list, rows)),
        normal((stacks.HEIGHT, 3), (stacks.HEIGHT, 3)),
        differentiable=False,
    ),
}


def _attention(platforms, length, heads=(2, 2), dtype=BF16, keys=None, kernels="", **options):
    """The scale is not the default one, and is large enough for a wrong one to show."""
    shapes = [(2, heads[0], length, 16), *[(2, heads[1], keys or length, 16)] * 2]
    function = functools.partial(
        F.scaled_dot_product_attention, enable_gqa=True, scale=0.4, **options
    )
    tolerance = {BF16: 2e-2, F16: 3e-3, np.float32: 1e-5}[dtype]
    return Case(
        kernels or "attention", platforms, function, normal(*shapes, dtype=dtype), tolerance
    )


def _real(length, *spans):
    return np.stack([(np.arange(length) >= a) & (np.arange(length) < b) for a, b in spans])


def _with_bias(case, *shape):
    def operands():
        [bias] = normal(shape, dtype=BF16)()
        bias[..., 1, :], bias[..., 2] = -np.inf, -np.inf
        return [*case.operands(), bias]

    return case._replace(operands=operands)


def _to_a_cache(dtype, *spans):
    """One query. The mask has the dtype's least number, as those of transformers may."""
    mask = np.where(_real(200, *spans), 0, jnp.finfo(dtype).min).astype(dtype)[:, None, None]
    case = _attention("cpu", 1, (4, 2), dtype, 200, "cached_attention", attn_mask=mask)

    def function(*operands):
        with reads_cache(True):
            return case.function(*operands)

    return case._replace(function=function)


_HOLES = _real(130, (3, 130), (0, 100)) & (np.arange(130) % 7 > 0)
_RANDOM = np.random.default_rng(1).random((2, 1, 9, 13)) < np.linspace(0, 1, 9)[:, None]
_MANY = np.random.default_rng(1).random((2, 1100)) < 0.8

CASES |= {
    "attention": _attention("cuda tpu", 131, keys=201),
    "attention_odd": _attention("cuda", 4, keys=3),
    "attention_causal_grouped": _attention("cuda tpu", 256, (4, 2), is_causal=True),
    "attention_causal_window": _attention("cuda", 21, is_causal=True, window=3, dtype=F16),
    "attention_window": _attention("cuda tpu", 130, (2, 1), window=3),
    "attention_padded": _attention("cuda", 9, keys=12, key_mask=_real(12, (0, 5), (0, 0))),
    "attention_padded_window": _attention(
        "cuda", 12, is_causal=True, window=3, key_mask=_real(12, (0, 5), (0, 11))
    ),
    "attention_holes": _attention("cuda tpu", 130, is_causal=True, window=4, key_mask=_HOLES),
    "attention_mask": _attention("cuda", 9, (4, 2), keys=13, attn_mask=_RANDOM),
    "attention_bias": _with_bias(_attention("cuda", 7, is_causal=True), 2, 7, 7),
    "attention_blocks": _attention("cpu", 601, (2, 1), np.float32, 700, is_causal=True),
    "attention_short_blocks": _attention("cpu", 300, (48, 1), np.float32, is_causal=True),
    "attention_blocks_window": _attention(
        "cpu", 1100, (1, 1), np.float32, window=100, key_mask=_MANY
    ),
    "attention_to_a_cache": _to_a_cache(np.float32, (30, 190), (100, 199)),
    "attention_to_a_bfloat16_cache": _to_a_cache(BF16, (0, 3), (2, 70)),
    "attention_large_blocks": _attention(
        "accelerator", 1100, (1, 1), np.float32, is_causal=True, key_mask=_MANY
    ),
    "attention_bfloat16": _attention("accelerator", 9, kernels="mixed_product"),
    "attention_float16": _attention(
        "accelerator", 9, dtype=F16, kernels="float16_attention_product"
    ),
}
