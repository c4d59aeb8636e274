"""Adam, AdamW, loss scaling and gradient clipping over pytrees, with PyTorch's numbers."""

from jaxnative.optim._adam import Adam, AdamW
from jaxnative.optim._clipping import clip_grad_norm
from jaxnative.optim._groups import ParamGroup
from jaxnative.optim._scaler import GradScaler, StepStats
from jaxnative.optim._state import AdamState

__all__ = ["Adam", "AdamState", "AdamW", "GradScaler", "ParamGroup", "StepStats", "clip_grad_norm"]
