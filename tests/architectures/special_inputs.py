"""Inputs that a signature does not tell, by the name of the class."""

import torch

from tests.architectures.inputs import among_words, images, ones, part, patches, sound, words
from tests.export.zoo import text, tokens


def _joined(*makers):
    return lambda *given: {name: x for make in makers for name, x in make(*given).items()}


def _random(name, *shape):
    return lambda module, batch, length: {name: torch.randn(batch, *shape)}


def _for_each(name, value):
    return lambda module, batch, length: {name: torch.tensor([value] * batch)}


def _constants(**given):
    return lambda *_: given


def _tinted(module, batch, length):
    """Noise has nearly one mean in every image, and normalising that over a batch loses digits."""
    pixels = images(module, batch, length)["pixel_values"]
    return {"pixel_values": pixels + 2 * torch.randn(batch, 3, 1, 1)}


def _tiles(count):
    """Several images for each row, or several crops of one."""

    def inputs(module, batch, length):
        pixels = images(module, batch * count, length)["pixel_values"]
        return {"pixel_values": pixels.unflatten(0, (batch, count))}

    return inputs


def _patches_as(*shape):
    def inputs(module, batch, length):
        given = patches(module, batch, length)
        return given | {"pixel_values": given["pixel_values"].view(shape)}

    return inputs


def _padded_patches(module, batch, length):
    """Each image has 16 places for patches, and the last fills half of them."""
    shapes = torch.tensor([[4, 4]] * (batch - 1) + [[2, 4]])
    return {
        "pixel_values": torch.randn(batch, 16, 3 * part(module.config, "vision").patch_size ** 2),
        "spatial_shapes": shapes,
        "pixel_attention_mask": (torch.arange(16) < shapes.prod(1, keepdim=True)).long(),
    }


def _places(side):
    return torch.cartesian_prod(torch.arange(side), torch.arange(side))


def _placed_patches(side, size):
    return _joined(
        _random("pixel_values", side**2, size),
        _for_each("image_position_ids", _places(side).tolist()),
    )


def _flattened_patches(module, batch, length):
    """Each starts with its row and its column."""
    size = module.config.vision_config.patch_embed_hidden_size
    places = 1.0 + _places(3).expand(batch, -1, -1)
    return {"flattened_patches": torch.cat([places, torch.randn(batch, 9, size)], 2)}


def _masked_places(module, batch, length):
    count = module.config.latent_query_num
    prompt = text(batch, length + count)
    mask = torch.zeros_like(prompt["input_ids"])
    mask[:, 1 : count + 1] = 1
    return prompt | {"image_embeds_position_mask": mask}


def _pooled_crops(module, batch, length):
    return {
        "pixel_values": torch.randn(batch, 16, 3 * 14**2),
        "image_token_pooling": torch.arange(16).view(4, 4).repeat(batch, 1),
        "image_grids": torch.tensor([[2, 2, 0, 0]] * batch),
        "image_num_crops": ones(batch),
    }


def _between_marks(module, batch, length):
    given, config = among_words(patches)(module, batch, length), module.config
    given["input_ids"][:, 0] = config.image_start_token_id
    given["input_ids"][:, -3] = config.image_end_token_id
    return given


def _queries(module, batch, length):
    return {"qformer_input_ids": tokens(batch, length)}


def _proteins(module, batch, length):
    ids = torch.randint(4, 20, (batch, length + 4))
    return {"protein_input_ids": ids, "protein_attention_mask": torch.ones_like(ids)}


def _boxes(module, batch, length):
    return {"bbox": torch.rand(batch, length, 4).sort().values}


def _sees_image(name, *shape):
    return lambda module, batch, length: {name: ones(batch, length, *shape)}


def _actions(module, batch, length):
    shape = (batch, module.config.chunk_size, module.config.max_action_dim)
    prompt = text(batch, length + 16)
    prompt["input_ids"][:, :16] = module.config.vlm_config.image_token_id
    return prompt | {
        "pixel_values": torch.randn(batch, 1, 3, 56, 56),
        "pixel_attention_mask": ones(batch, 1).bool(),
        "noise": torch.randn(shape),
        "actions": torch.randn(shape),
        "timestep": torch.rand(batch),
    }


def _codebooks(module, batch, length):
    return {"input_ids": tokens(batch * module.config.num_codebooks, length)}


def _streams(name, count):
    def inputs(module, batch, length):
        return {name: tokens(batch * length, count).view(batch, length, count)}

    return inputs


def _bins_first(module, batch, length):
    given = sound(module, batch, length)
    return given | {"input_features": given["input_features"].mT.contiguous()}


def _waveform(name, *channels):
    return lambda module, batch, length: {name: torch.randn(batch, *channels, 400 * length)}


def _frames(name, width):
    return lambda module, batch, length: {name: torch.randn(batch, 8 * length, width)}


def _masked_frames(*shape, axis=1):
    def inputs(module, batch, length):
        features = torch.randn(batch, *shape)
        mask = ones(batch, features.shape[axis])
        mask[-1, -8:] = 0
        return {"input_features": features, "input_features_mask": mask}

    return inputs


def _unpadded(module, batch, length):
    given = sound(module, batch, length)
    return given | {name: torch.ones_like(x) for name, x in given.items() if "mask" in name}


def _samples_mask(module, batch, length):
    return {"padding_mask": ones(batch, 40)}


def _eight_frames_a_token(module, batch, length):
    return {"input_features": torch.randn(batch, 128, 8 * length)}


def _longer(factor):
    return lambda module, batch, length: text(batch, factor * length)


def _shared_keys(module, batch, length):
    """An assistant attends to the keys and values of the model that it drafts for.

    It takes one token. For several, transformers' mask is causal only when it is not being traced.
    """
    config = module.config.text_config
    widths = [config.per_layer_config[index].head_dim for index in range(config.num_hidden_layers)]
    return {
        "inputs_embeds": torch.randn(batch, 1, 2 * module.config.backbone_hidden_size),
        "shared_kv_states": {
            kind: tuple(torch.randn(batch, 1, length, width) for _ in "kv")
            for kind, width in zip(config.layer_types, widths, strict=True)
        },
    }


_SIZES = _for_each("image_sizes", [8, 8])
_SMALL = _random("pixel_values", 3, 8, 8)
_WIDE_IMAGE = _joined(_tiles(3), _for_each("image_sizes", [50, 100]))
_TILE_MASK = _for_each("pixel_attention_mask", [True, True])

INPUTS = {
    # Text
    "MusicgenForCausalLM MusicgenMelodyForCausalLM": _codebooks,
    "ReformerForMaskedLM ReformerModelWithLMHead": _longer(2),
    "BigBirdForMaskedLM BigBirdPegasus": _longer(4),
    "Gemma4AssistantForCausalLM Gemma4UnifiedAssistantForCausalLM": _shared_keys,
    # Images
    "ImageGPTForImageClassification": words,
    "LevitForImageClassification LevitForImageClassificationWithTeacher": _tinted,
    "PerceiverForImageClassificationLearned": _random("inputs", 3, 56, 56),
    "ShieldGemma2ForImageClassification": among_words(images, count=4),
    "Siglip2ForImageClassification": _padded_patches,
    "TextNetForImageClassification": _random("pixel_values", 3, 64, 64),
    # Images and text
    "Apertus1p5 Emu3": among_words(_joined(_SMALL, _SIZES)),
    "Blip2": among_words(images, count=4),
    "Chameleon": among_words(_SMALL, count=16),
    "DeepseekOcr2": among_words(_random("pixel_values", 3, 768, 768)),
    "DeepseekVLHybrid": among_words(_joined(images, _random("high_res_pixel_values", 3, 64, 64))),
    "EvollaForProteinText2Text": _joined(words, _proteins),
    "FuyuForCausalLM": among_words(_random("pixel_values", 4, 2700), count=4),
    "Gemma4": among_words(_placed_patches(6, 3 * 16**2)),
    "DiffusionGemmaForBlockDiffusion": _joined(
        words, lambda _, *sizes: {"decoder_input_ids": tokens(*sizes)}
    ),
    "Gemma4Unified": among_words(_placed_patches(2, 3 * 6**2)),
    "Granite4Vision": among_words(_WIDE_IMAGE, count=14),
    "LlavaNext LlavaNextVideo LlavaOnevision": among_words(_WIDE_IMAGE),
    "GraniteDocling": among_words(_joined(_tiles(2), _TILE_MASK)),
    "IdeficsForVisionText2Text": _joined(words, _tiles(1), _sees_image("image_attention_mask", 1)),
    "Idefics2 Idefics3 ModernVBertForMaskedLM SmolVLM UltraVBertForMaskedLM": among_words(
        _tiles(2)
    ),
    "Inkling2 Inkling2Loop": among_words(
        lambda module, batch, length: (
            _for_each("image_grid_thw", [1, 2, 2])(module, batch, length)
            | {"pixel_values": torch.randn(4 * batch, 40, 40, 3)}
        )
    ),
    "Inkling": among_words(_random("pixel_values", 2, 4, 4, 3)),
    "InstructBlip": _joined(among_words(images, count=4), _queries),
    "InstructBlipVideo": _joined(among_words(_tiles(2), "video", count=8), _queries),
    "Kimi_K25 PaddleOCRVL": among_words(_patches_as(-1, 3, 14, 14)),
    "Kosmos2": _joined(images, _masked_places),
    "Kosmos2_5": _joined(_flattened_patches, _masked_places),
    "Lfm2Vl": among_words(_padded_patches),
    "MiniCPMOcr MiniCPMV4_6 MiniCPMV4_7": among_words(
        lambda module, batch, length: (
            _for_each("target_sizes", [4, 4])(module, batch, length)
            | {"pixel_values": torch.randn(1, 3, 16, 16 * 16 * batch)}
        )
    ),
    "Mllama": _joined(
        words,
        _random("pixel_values", 1, 4, 3, 56, 56),
        _for_each("aspect_ratio_ids", [2]),
        _for_each("aspect_ratio_mask", [[1, 1, 0, 0]]),
        _sees_image("cross_attention_mask", 1, 4),
    ),
    "Molmo2": among_words(_pooled_crops),
    "Molmo3": among_words(
        _joined(
            _pooled_crops, _for_each("image_position_ids", [[0, *x] for x in _places(4).tolist()])
        )
    ),
    "NemotronH_Omni_Reasoning_V3": among_words(
        lambda module, batch, length: (
            _for_each("image_grid_hw", [4, 4])(module, batch, length)
            | {"pixel_values": torch.randn(16 * batch, 3 * 16**2)}
        )
    ),
    "NeoMMEForMaskedLM": among_words(
        lambda module, batch, length: {"pixel_values": torch.randn(4 * batch, 3 * 32**2)}, count=4
    ),
    "Ovis2_5": _between_marks,
    "PI0": _joined(_actions, _random("state", 32)),
    "PI05": _actions,
    "Pix2Struct": _flattened_patches,
    "Udop": _joined(words, images, _boxes),
    "VideoLlama3": among_words(_joined(patches, _for_each("image_merge_sizes", 2))),
    "VideoLlava": among_words(_random("pixel_values_images", 3, 56, 56)),
    # Speech
    "ASTForAudioClassification": _random("input_values", 1024, 128),
    "Dia": _joined(words, _streams("decoder_input_ids", 2)),
    "GlmAsr": among_words(_bins_first, "audio"),
    "FunAsrNano": among_words(_masked_frames(12, 560), "audio"),
    "MossTranscribeDiarize": among_words(_joined(sound, _samples_mask), "audio"),
    "MusicFlamingo Qwen2Audio": among_words(_unpadded, "audio", count=32),
    "Nemotron3_5Transcribe": among_words(_masked_frames(32, 128), "audio"),
    "Qwen3ASR": among_words(_masked_frames(128, 100, axis=2), "audio"),
    "VoxtralRealtime": _joined(words, _eight_frames_a_token),
    "GraniteSpeech GraniteSpeechPlus": among_words(_frames("input_features", 32), "audio"),
    "GraniteSpeech5ForCTC": _frames("input_features", 320),
    "KyutaiSpeechToText": _streams("input_ids", 3),
    "OmniASRForCTC": _waveform("input_values", 1),
    "OmniASR": among_words(_waveform("input_values", 1), "audio"),
    "VibeVoice VibeVoiceAsr": among_words(
        _joined(_random("input_values", 1, 40), _samples_mask, _constants(sample=False)), "audio"
    ),
    "Pop2Piano": _frames("input_features", 32),
    "SpeechEncoderDecoderModel": _waveform("input_values"),
}
