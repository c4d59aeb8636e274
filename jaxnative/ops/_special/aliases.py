"""The names that ``torch.special`` has for ops of ``torch`` itself."""

from jaxnative._core.op import alias
from jaxnative.ops._pointwise import angles, elementary, logarithms, rounding, special
from jaxnative.ops._reductions import softmax

special_digamma = alias(special.digamma, "special_digamma")
special_erf = alias(elementary.erf, "special_erf")
special_erfc = alias(elementary.erfc, "special_erfc")
special_erfinv = alias(special.erfinv, "special_erfinv")
special_exp2 = alias(elementary.exp2, "special_exp2")
special_expit = alias(elementary.sigmoid, "special_expit")
special_expm1 = alias(elementary.expm1, "special_expm1")
special_gammainc = alias(special.igamma, "special_gammainc")
special_gammaincc = alias(special.igammac, "special_gammaincc")
special_gammaln = alias(elementary.lgamma, "special_gammaln")
special_i0 = alias(special.i0, "special_i0")
special_log1p = alias(elementary.log1p, "special_log1p")
special_log_softmax = alias(softmax.log_softmax, "special_log_softmax")
special_logit = alias(logarithms.logit, "special_logit")
special_logsumexp = alias(softmax.logsumexp, "special_logsumexp")
special_multigammaln = alias(special.mvlgamma, "special_multigammaln")
special_polygamma = alias(special.polygamma, "special_polygamma")
special_psi = alias(special.digamma, "special_psi")
special_round = alias(rounding.round, "special_round")
special_sinc = alias(angles.sinc, "special_sinc")
special_softmax = alias(softmax.softmax, "special_softmax")
special_xlogy = alias(logarithms.xlogy, "special_xlogy")
