"""Every architecture of the sweep, by the name of its class."""

import copy
import functools

import torch
import transformers
from transformers.models.auto import modeling_auto

from tests.architectures import inputs
from tests.architectures.diffusion import DIFFUSION
from tests.architectures.shrinking import shrunk
from tests.architectures.special_inputs import INPUTS
from tests.architectures.special_settings import SETTINGS
from tests.export.zoo import Entry

MOST_PARAMETERS = 20_000_000

# A class that is in several lists has the first of their tasks.
_LISTS = {
    "Image to text": ["IMAGE_TEXT_TO_TEXT"],
    "Speech": ["SPEECH_SEQ_2_SEQ", "CTC", "AUDIO_CLASSIFICATION"],
    "Sequence to sequence": ["SEQ_TO_SEQ_CAUSAL_LM"],
    "Image classification": ["IMAGE_CLASSIFICATION"],
    "Masked language": ["MASKED_LM"],
    "Causal language": ["CAUSAL_LM"],
}


def _tasks():
    tasks = {}
    for task, lists in _LISTS.items():
        for each in lists:
            for names in getattr(modeling_auto, f"MODEL_FOR_{each}_MAPPING_NAMES").values():
                for name in [names] if isinstance(names, str) else names:
                    tasks.setdefault(name, task)
    return tasks | dict.fromkeys(DIFFUSION, "Diffusion")


TASKS = _tasks()


def entry(name):
    if name in DIFFUSION:
        return DIFFUSION[name]
    kind = getattr(transformers, name)
    config = shrunk(kind.config_class, _override(SETTINGS, name, {}))

    def build():
        return kind(copy.deepcopy(config))

    with torch.device("meta"):
        count = build().num_parameters()
    if count > MOST_PARAMETERS:
        raise MemoryError(f"shrunk, it still has {count:,} parameters")
    torch.manual_seed(0)
    module = build().eval()
    main = _override(INPUTS, name, inputs.for_task(TASKS[name], module))

    def example(*sizes):
        return inputs.for_decoder(module, *sizes) | main(module, *sizes)

    return Entry(functools.partial(copy.deepcopy, module), example)


def _override(table, name, default):
    """A key holds one or more names of classes, less any ``ForConditionalGeneration``."""
    name = name.removesuffix("ForConditionalGeneration")
    return next((x for key, x in table.items() if name in key.split()), default)
