"""PyTorch's optimizers, loss scaling, clipping and weight averages, over pytrees."""

# Stored pickles name the module of each optimizer, state, scheduler, ParamGroup and GradScaler, so
# those modules cannot move. The code that they share is in the private folders.

from jaxnative.optim import lr_scheduler
from jaxnative.optim._adadelta import Adadelta, AdadeltaState
from jaxnative.optim._adafactor import Adafactor, AdafactorState
from jaxnative.optim._adagrad import Adagrad, AdagradState
from jaxnative.optim._adam import Adam, AdamW
from jaxnative.optim._adamax import Adamax, AdamaxState
from jaxnative.optim._asgd import ASGD, ASGDState
from jaxnative.optim._average import WeightAverage, WeightAverageState
from jaxnative.optim._base.optimizer import Optimizer
from jaxnative.optim._gradients.clipping import clip_grad_norm, clip_grad_value
from jaxnative.optim._groups import ParamGroup
from jaxnative.optim._muon import Muon, MuonState
from jaxnative.optim._nadam import NAdam, NAdamState
from jaxnative.optim._radam import RAdam, RAdamState
from jaxnative.optim._rmsprop import RMSprop, RMSpropState
from jaxnative.optim._rprop import Rprop, RpropState
from jaxnative.optim._scaler import GradScaler, StepStats
from jaxnative.optim._sgd import SGD, SGDState
from jaxnative.optim._state import AdamState, KahanAdamState
from jaxnative.optim._state.migration import drop_frozen, reorder_state

__all__ = [
    "ASGD",
    "SGD",
    "ASGDState",
    "Adadelta",
    "AdadeltaState",
    "Adafactor",
    "AdafactorState",
    "Adagrad",
    "AdagradState",
    "Adam",
    "AdamState",
    "AdamW",
    "Adamax",
    "AdamaxState",
    "GradScaler",
    "KahanAdamState",
    "Muon",
    "MuonState",
    "NAdam",
    "NAdamState",
    "Optimizer",
    "ParamGroup",
    "RAdam",
    "RAdamState",
    "RMSprop",
    "RMSpropState",
    "Rprop",
    "RpropState",
    "SGDState",
    "StepStats",
    "WeightAverage",
    "WeightAverageState",
    "clip_grad_norm",
    "clip_grad_value",
    "drop_frozen",
    "lr_scheduler",
    "reorder_state",
]
