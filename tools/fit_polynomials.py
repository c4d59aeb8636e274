"""Fits the polynomials of the float32 elementary functions, and prints them as a module.

python tools/fit_polynomials.py > jaxnative/_kernels/math/coefficients.py
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np


class Fit(NamedTuple):
    """A polynomial with ``terms`` coefficients for ``target``, whose error counts by ``weight``."""

    meaning: str
    terms: int
    low: float
    high: float
    target: Callable[[Any], Any]
    weight: Callable[[Any], Any] = lambda x: 1


def odd(name: str, terms: int, limit: float) -> Fit:
    function = getattr(mp, name)
    return Fit(
        f"{name}(x) = x + x^3 P(x^2), |x| <= {limit}",
        terms,
        0,
        limit**2,
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
    )


def scaled_erfc(q: Any) -> Any:
    x = 2 * (1 + q) / (1 - q)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


def erfinv_slope(w: Any) -> Any:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def normal_quantile_slope(t: Any) -> Any:
    offset = mp.sqrt(0.25 - mp.exp(4 - (t + 3.75) ** 2))
    return mp.re(mp.sqrt(2) * mp.erfinv(2 * offset) / offset)


FITS = {
    "SIN": odd("sin", 4, 1.0),
    "COS": Fit(
        "cos(x) = 1 + x^2 P(x^2), |x| <= 1.0",
        4,
        0,
        1,
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z,
    ),
    "TAN": odd("tan", 8, 1.0),
    "ASIN": odd("asin", 5, 0.5),
    "ATAN": odd("atan", 8, 1.0),
    "SINH": odd("sinh", 4, 1.0),
    "TANH": odd("tanh", 4, 0.52),
    "EXPM1": Fit(
        "expm1(x) = x + x^2 P(x), |x| <= 0.5",
        6,
        -0.5,
        0.5,
        lambda x: (mp.expm1(x) - x) / x**2,
        abs,
    ),
    "LOG1P": Fit(
        "log1p(x) = x + x^2 P(x), -0.293 <= x <= 0.415",
        10,
        -0.293,
        0.415,
        lambda x: (mp.log1p(x) - x) / x**2,
        abs,
    ),
    "ERF": Fit(
        "erf(x) = x + x P(x^2), |x| <= 1", 7, 0, 1, lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1
    ),
    "LOG_ERFC": Fit(
        "log(erfc(1 + t)) = P(t), 0 <= t <= 3",
        7,
        0,
        3,
        lambda t: mp.log(mp.erfc(1 + t)),
        lambda t: mp.erfc(1 + t),
    ),
    "SCALED_ERFC": Fit(
        "(1 + 2x) exp(x^2) erfc(x) = 1 + P((x - 2) / (x + 2)), 0 <= x <= 10",
        10,
        -1,
        2 / 3,
        scaled_erfc,
    ),
    "LGAMMA_NEAR_1": Fit(
        "lgamma(1 + t) = t P(t), |t| <= 0.5", 14, -0.5, 0.5, lambda t: mp.loggamma(1 + t) / t
    ),
    "LGAMMA_NEAR_2": Fit(
        "lgamma(2 + t) = t P(t), |t| <= 0.5", 9, -0.5, 0.5, lambda t: mp.loggamma(2 + t) / t
    ),
    "NORMAL_QUANTILE": Fit(
        "ndtri(u) = (u - 1/2) P(sqrt(4 - log(u (1 - u))) - 3.75), 2^-33 <= u <= 1 - 2^-33",
        15,
        -1.42916,
        1.435,
        normal_quantile_slope,
        lambda t: 1 / normal_quantile_slope(t),
    ),
    "ERFINV": Fit(
        "erfinv(x) = x P(w), w = -log(1 - x^2) <= 4",
        9,
        0,
        4,
        erfinv_slope,
        lambda w: 1 / erfinv_slope(w),
    ),
    "ERFINV_TAIL": Fit(
        "erfinv(x) = x P(sqrt(w) - 3), 4 <= w <= 16",
        11,
        -1,
        1,
        lambda t: erfinv_slope((t + 3) ** 2),
    ),
}


def minimax(fit: Fit, points: int = 600, rounds: int = 200) -> list[np.float32]:
    """Lawson's reweighted least squares. Each coefficient is rounded before the next is fitted."""
    angles = np.pi * (np.arange(points) + 0.5) / points
    nodes = fit.low + (fit.high - fit.low) * (1 + np.cos(angles)) / 2
    with mp.workdps(60):
        weights = np.array([float(fit.weight(mp.mpf(x))) for x in nodes])
        residual = np.array([float(fit.target(mp.mpf(x))) for x in nodes]) * weights
    basis = np.vander(nodes, fit.terms, increasing=True) * weights[:, None]
    coefficients = []
    for term in range(fit.terms):
        emphasis = np.ones(points)
        for _ in range(rounds):
            root = np.sqrt(emphasis)
            solution = np.linalg.lstsq(basis[:, term:] * root[:, None], residual * root)[0]
            emphasis *= np.abs(basis[:, term:] @ solution - residual)
            emphasis /= emphasis.sum()
        coefficients.append(np.float32(solution[0]))
        residual -= basis[:, term] * float(coefficients[-1])
    return coefficients


def main() -> None:
    print('"""Polynomial coefficients, lowest power first. Made by tools/fit_polynomials.py."""')
    for name, fit in FITS.items():
        print(f"\n# {fit.meaning}\n{name} = (")
        print("".join(f"    {value!s},\n" for value in minimax(fit)) + ")")


if __name__ == "__main__":
    main()
