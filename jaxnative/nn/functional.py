"""``torch.nn.functional``, with a key first where a function is random."""

from jaxnative.ops import one_hot as one_hot
from jaxnative.ops import triplet_margin_loss as triplet_margin_loss
