"""The networks of diffusers, which has no list of them and no common names for their settings."""

import importlib

import torch

from tests.export.zoo import Entry


def _model(name, inputs, **settings):
    return name, Entry(
        lambda: getattr(importlib.import_module("diffusers"), name)(**settings), inputs
    )


def _sample(batch, length):
    return {"sample": torch.randn(batch, 4, 8, 2 * length + 2)}


def _steps(batch):
    return {"timestep": torch.randint(20, (batch,))}


def _noisy(batch, length):
    return _sample(batch, length) | _steps(batch)


def _prompt(batch, length):
    return {"encoder_hidden_states": torch.randn(batch, length, 8)}


def _latents(batch):
    return {"hidden_states": torch.randn(batch, 4, 8, 8)} | _steps(batch)


def _flux(batch, length):
    return _prompt(batch, length) | {
        "hidden_states": torch.randn(batch, 2 * length, 4),
        "pooled_projections": torch.randn(batch, 8),
        "timestep": torch.rand(batch) / 50,
        "img_ids": torch.randint(8, (2 * length, 3)).float(),
        "txt_ids": torch.zeros(length, 3),
    }


_BLOCKS = dict(
    in_channels=4, out_channels=4, block_out_channels=(8, 16), layers_per_block=1, norm_num_groups=2
)
_TRANSFORMER = dict(in_channels=4, num_layers=2, num_attention_heads=2, attention_head_dim=8)

DIFFUSION = dict(
    [
        _model(
            "UNet2DModel",
            _noisy,
            **_BLOCKS,
            down_block_types=("DownBlock2D", "AttnDownBlock2D"),
            up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        ),
        _model(
            "UNet2DConditionModel",
            lambda *sizes: _noisy(*sizes) | _prompt(*sizes),
            **dict(_BLOCKS, cross_attention_dim=8, attention_head_dim=2),
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        ),
        _model(
            "AutoencoderKL",
            _sample,
            **_BLOCKS,
            down_block_types=("DownEncoderBlock2D",) * 2,
            up_block_types=("UpDecoderBlock2D",) * 2,
        ),
        _model(
            "PixArtTransformer2DModel",
            lambda batch, length: _latents(batch) | _prompt(batch, length),
            **dict(_TRANSFORMER, sample_size=8, cross_attention_dim=16, caption_channels=8),
        ),
        _model(
            "FluxTransformer2DModel",
            _flux,
            **dict(_TRANSFORMER, num_layers=1, num_single_layers=1, axes_dims_rope=(2, 2, 4)),
            **dict(joint_attention_dim=8, pooled_projection_dim=8),
        ),
    ]
)
