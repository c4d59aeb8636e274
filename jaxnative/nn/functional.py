"""``torch.nn.functional``, with a key first where a function is random."""

from jaxnative.nn._softmax import log_softmax as log_softmax
from jaxnative.nn._softmax import softmax as softmax
from jaxnative.ops import normalize as normalize
from jaxnative.ops import one_hot as one_hot
from jaxnative.ops import softmin as softmin
from jaxnative.ops import triplet_margin_loss as triplet_margin_loss
