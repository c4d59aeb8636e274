"""The functions that only ``torch.special`` has."""

from jax.scipy import special

from benchmarks.sweep.arrays import POSITIVE, VECTOR, M
from benchmarks.sweep.case import case
from benchmarks.sweep.inputs import uniform

_INPUTS = {
    **dict.fromkeys("erfcx i0e i1 i1e log_ndtr ndtr".split(), (VECTOR,)),
    "entr": (POSITIVE,),
    "ndtri": (uniform(0, 1, M),),
    "xlog1py": (VECTOR, POSITIVE),
    "zeta": (uniform(1.1, 10, M // 10), uniform(0.1, 10, M // 10)),
}

CASES = [case(f"special.{op}", *xs, stock=getattr(special, op)) for op, xs in _INPUTS.items()]
