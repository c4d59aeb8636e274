"""PyTorch's learning-rate schedulers, as values for an optimizer's ``scheduler=``."""

from jaxnative.optim._schedules.scheduler import LRScheduler
from jaxnative.optim.lr_scheduler._combined import ChainedScheduler, SequentialLR
from jaxnative.optim.lr_scheduler._cosines import CosineAnnealingLR, CosineAnnealingWarmRestarts
from jaxnative.optim.lr_scheduler._cycles import CyclicLR, OneCycleLR
from jaxnative.optim.lr_scheduler._factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from jaxnative.optim.lr_scheduler._plateau import ReduceLROnPlateau

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
