"""The inputs that several families' cases share. Most have about a million elements.

An op that only streams through memory gets four million, since at one million it would measure
how long XLA takes to wake its threads.
"""

import torch

from benchmarks.sweep.inputs import (
    complexes,
    integers,
    normal,
    uniform,
)

M = 1_000_000
ODD = 1_000_003  # A prime, which no number of threads or vector lanes divides.

X, VECTOR, TALL = normal(1000, 1000), normal(M), normal(M // 8, 8)
POSITIVE, UNIT = uniform(0.1, 10, M), uniform(-1, 1, M)
INTS, DIVISORS = integers(-1000, 1000, 1000, 1000), integers(1, 100, 1000, 1000)
COMPLEX = complexes(1000, 500)
BIG, CUBE, BIG_ODD = normal(2000, 2000), normal(160, 160, 160), normal(4_000_037)
BIG_HALF, BIG_INTS = BIG.to(torch.bfloat16), integers(-1000, 1000, 2000, 2000)
BIG_COMPLEX = complexes(2000, 1000)
