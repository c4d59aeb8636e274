"""``torch.special``: special functions. Each ``name`` is ``ops.special_name``."""

from jaxnative.ops import special_digamma as digamma
from jaxnative.ops import special_entr as entr
from jaxnative.ops import special_erf as erf
from jaxnative.ops import special_erfc as erfc
from jaxnative.ops import special_erfcx as erfcx
from jaxnative.ops import special_erfinv as erfinv
from jaxnative.ops import special_exp2 as exp2
from jaxnative.ops import special_expit as expit
from jaxnative.ops import special_expm1 as expm1
from jaxnative.ops import special_gammainc as gammainc
from jaxnative.ops import special_gammaincc as gammaincc
from jaxnative.ops import special_gammaln as gammaln
from jaxnative.ops import special_i0 as i0
from jaxnative.ops import special_i0e as i0e
from jaxnative.ops import special_i1 as i1
from jaxnative.ops import special_i1e as i1e
from jaxnative.ops import special_log1p as log1p
from jaxnative.ops import special_log_ndtr as log_ndtr
from jaxnative.ops import special_log_softmax as log_softmax
from jaxnative.ops import special_logit as logit
from jaxnative.ops import special_logsumexp as logsumexp
from jaxnative.ops import special_multigammaln as multigammaln
from jaxnative.ops import special_ndtr as ndtr
from jaxnative.ops import special_ndtri as ndtri
from jaxnative.ops import special_polygamma as polygamma
from jaxnative.ops import special_psi as psi
from jaxnative.ops import special_round as round
from jaxnative.ops import special_sinc as sinc
from jaxnative.ops import special_softmax as softmax
from jaxnative.ops import special_xlog1py as xlog1py
from jaxnative.ops import special_xlogy as xlogy
from jaxnative.ops import special_zeta as zeta

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
    "zeta",
]
