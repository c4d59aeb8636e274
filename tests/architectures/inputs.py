"""Inputs for any model of transformers, chosen by the parameters of its ``forward``.

Each function takes the module, a batch size and a length, and gives keyword arguments.
"""

import copy
import inspect

import torch
from torch.utils._pytree import tree_leaves

from tests.export.zoo import text, tokens


def parameters(function):
    return inspect.signature(function).parameters


def setting(config, *names, default=None):
    """The first of these settings that the configuration has."""
    return next((x for name in names if (x := getattr(config, name, None)) is not None), default)


def part(config, *names):
    """A nested configuration, or else the whole one."""
    return setting(config, *(f"{name}_config" for name in names), *names, default=config)


def first(value):
    return value[0] if isinstance(value, list | tuple) else value


def ones(*shape):
    return torch.ones(shape, dtype=torch.int64)


def words(module, batch, length):
    return text(batch, length)


def images(module, batch, length):
    config = part(module.config, "vision", "encoder")
    side = first(setting(config, "image_size", default=64))
    channels = setting(config, "num_channels", default=3)
    given = {"pixel_values": torch.randn(batch, channels, side, side)}
    if config.model_type == "pixtral":
        given["image_sizes"] = side * ones(batch, 2)
    return given


def patches(module, batch, length):
    """The flattened patches of all images, and each image's grid, which follows the length."""
    config = part(module.config, "vision")
    grid = (1, 4, 4 if length < 7 else 8)
    frames = setting(config, "temporal_patch_size", "patch_temporal", default=1)
    size = 3 * frames * first(config.patch_size) ** 2
    return {
        "pixel_values": torch.randn(batch * grid[1] * grid[2], size),
        "image_grid_thw": torch.tensor([grid] * batch),
    }


def pictures(module, batch, length):
    kind = patches if "image_grid_thw" in parameters(module.forward) else images
    return kind(module, batch, length)


def sound(module, batch, length):
    """A waveform or a spectrogram. Where the model takes a mask, the last row is padded."""
    takes, config = parameters(module.forward), part(module.config, "audio", "encoder")
    if "input_features" not in takes:
        return {"input_values": torch.randn(batch, 400 * length)}
    names = ("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel", "input_dim")
    bins = setting(config, *names, default=80)
    if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):  # As Whisper.
        frames = 2 * config.max_source_positions
        given = {"input_features": torch.randn(batch, bins, frames)}
    else:
        frames = 8 * length
        given = {"input_features": torch.randn(batch, frames, bins)}
    mask = ones(batch, frames)
    mask[-1, -8:] = 0
    masks = ["input_features_mask", "feature_attention_mask"]
    masks += [] if "input_ids" in takes else ["attention_mask"]
    return given | {name: mask for name in masks if name in takes}


def among_words(media, kind="image", count=None):
    """Text, with a placeholder token for each feature that the model makes of ``media``."""

    def inputs(module, batch, length):
        given, takes = media(module, batch, length), parameters(module.forward)
        token = setting(module.config, f"{kind}_token_id", f"{kind}_token_index")
        if token is None:  # The features go before the text, or to its cross-attention.
            return text(batch, length) | given
        total = batch * count if count else _feature_count(module, kind, given)
        prompt = text(batch, length + -(-total // batch))
        for row, places in enumerate(torch.arange(total).tensor_split(batch)):
            start = int(torch.randint(1, length - 2, ()))
            prompt["input_ids"][row, start : start + len(places)] = token
        marks = (prompt["input_ids"] == token).long()
        types = {name: marks for name in ("mm_token_type_ids", "token_type_ids") if name in takes}
        return prompt | given | types

    return inputs


def _feature_count(module, kind, given):
    module, name = copy.deepcopy(module), f"get_{kind}_features"
    encode = getattr(module.base_model, name, None) or getattr(module, name)
    features = encode(**{key: x for key, x in given.items() if key in parameters(encode)})
    features = getattr(features, "pooler_output", features)
    return sum(each[..., 0].numel() for each in tree_leaves(features))


def for_task(task, module):
    takes = parameters(module.forward)
    if task == "Image classification":
        return images
    if task in ("Image to text", "Masked language") and "pixel_values" in takes:
        return among_words(pictures) if "input_ids" in takes else images
    if task not in ("Causal language", "Masked language") and takes.keys() & {
        "input_features",
        "input_values",
    }:
        return among_words(sound, "audio") if "input_ids" in takes else sound
    return words


def for_decoder(module, batch, length):
    """What a model needs beside its main inputs."""
    takes, given = parameters(module.forward), {}
    if "decoder_input_ids" in takes and module.config.is_encoder_decoder:
        given["decoder_input_ids"] = tokens(batch, length + 3)
    if "use_cache" in takes or hasattr(module.config.get_text_config(), "use_cache"):
        given["use_cache"] = False
    return given
