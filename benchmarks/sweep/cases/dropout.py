"""Dropout, and ``gumbel_softmax``."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random

from benchmarks.sweep.arrays import BIG, X
from benchmarks.sweep.case import Case, case
from benchmarks.sweep.inputs import Input, mask, normal

P = 0.1
_SATURATION = -1.7580993408473766
_ALPHA_SCALE = ((1 - P) * (1 + P * _SATURATION**2)) ** -0.5
_IMAGES = normal(64, 64, 32, 32)


def _same_spread(result: np.ndarray[Any, Any], expected: np.ndarray[Any, Any]) -> None:
    """For 4,096 draws, where ``same_moments`` would count one for each element."""
    np.testing.assert_allclose(result.std(), expected.std(), 0.03)


def _dropout(op: str, input: Input, *, by_channel: bool) -> Case:
    def stock(key: Array, x: Array) -> Any:
        shape = x.shape[:2] + (1,) * (x.ndim - 2) if by_channel else x.shape
        kept = random.bernoulli(key, 1 - P, shape)
        if "alpha" in op:
            return _ALPHA_SCALE * (jnp.where(kept, x, _SATURATION) - P * _SATURATION)
        result = jnp.where(kept, x / (1 - P), 0)
        return (result, kept) if op == "native_dropout" else result

    return case(op, input, P, True, stock=stock, check=_same_spread if by_channel else None)


CASES = [
    *(_dropout(op, X, by_channel=False) for op in ("dropout", "alpha_dropout", "native_dropout")),
    *(
        _dropout(op, _IMAGES, by_channel=True)
        for op in ("dropout2d", "feature_dropout", "feature_alpha_dropout")
    ),
    _dropout("dropout1d", normal(64, 64, 1024), by_channel=True),
    _dropout("dropout3d", normal(64, 64, 4, 16, 16), by_channel=True),
    case(
        "native_dropout_backward",
        BIG,
        mask(1 - P, 2000, 2000),
        1.25,
        stock=lambda gradient, kept: gradient * kept * 1.25,
    ),
    case("gumbel_softmax", X, stock=lambda key, x: jax.nn.softmax(x + random.gumbel(key, x.shape))),
]
