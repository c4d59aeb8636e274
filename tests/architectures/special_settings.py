"""Settings that the rules of ``shrinking`` cannot find, by the name of the class.

Most tie one size to another, or fill in what a default configuration leaves to the checkpoint.
"""

import transformers

from tests.architectures.shrinking import HEAD_WIDTH, HEADS, VOCABULARY, WIDTH


def _text(**settings):
    return dict(text_config=settings)


def _vision(**settings):
    return dict(vision_config=settings)


def _rope(*sections, **others):
    parameters = dict(rope_type="default", rope_theta=1e4, mrope_section=list(sections), **others)
    return dict(rope_parameters=parameters)


def _layers(*kinds, **others):
    return dict(num_hidden_layers=len(kinds), layer_types=list(kinds), **others)


_SLIDING_AND_FULL = ("sliding_attention", "full_attention")
_COMPASS = _layers(
    "full_attention", rope_parameters={"full_attention": _rope(3, 3, 2)["rope_parameters"]}
)
_INDEXER = dict(
    indexer_n_heads=16, indexer_kv_heads=1, indexer_head_dim=HEAD_WIDTH, indexer_budget=4
) | dict(indexer_compress_ratio=2)
_ASSISTANT = _layers(*_SLIDING_AND_FULL, num_kv_shared_layers=2)
_GEMMA3 = dict(mm_tokens_per_image=4)
_GEMMA3N = _layers(*_SLIDING_AND_FULL * 2, num_kv_shared_layers=2) | dict(
    intermediate_size=WIDTH, activation_sparsity_pattern=[0.95, 0.0, 0.0, 0.0]
)
_DOTS3 = dict(per_layer_config={}, sliding_window=4)
_TILES = dict(image_grid_pinpoints=[[56, 112]])
_TOKENIZER = dict(num_filters=4, downsampling_ratios=[2, 4], depths=[1, 1, 1], vae_std=0.0)
_VISUAL_TOKENS = {"<image>": 60, "<|extra_200|>": 61}
_SAM = dict(global_attn_indexes=[1], num_hidden_layers=2, window_size=2)
_REFORMER = dict(
    attn_layers=["local", "lsh"],
    axial_pos_embds=False,
    local_attn_chunk_length=2,
    lsh_attn_chunk_length=2,
    num_buckets=2,
    hash_seed=0,
)
_OMNI = dict(vision_start_token_id=70, audio_start_token_id=71)

SETTINGS = {
    # Text
    "BambaForCausalLM": dict(num_hidden_layers=2, attn_layer_indices=[1]),
    "BigBirdForCausalLM BigBirdPegasusForCausalLM": dict(attention_type="original_full"),
    "BigBirdForMaskedLM BigBirdPegasus": dict(block_size=2, num_random_blocks=1),
    "CohereCompassForCausalLM": _COMPASS,
    "DbrxForCausalLM": dict(attn_config=dict(rope_theta=1e4, clip_qkv=8.0)),
    "DoryForCausalLM": _layers("full_attention", *_SLIDING_AND_FULL),
    "Dots3NoteForCausalLM": _DOTS3,
    "EsmForMaskedLM": dict(pad_token_id=1, mask_token_id=4, token_dropout=True),
    "FalconH1ForCausalLM": dict(mamba_d_head=HEAD_WIDTH),
    "Gemma4AssistantForCausalLM": dict(
        text_config=transformers.Gemma4TextConfig(
            **_ASSISTANT, hidden_size_per_layer_input=0, vocab_size_per_layer_input=0
        )
    ),
    "Gemma4UnifiedAssistantForCausalLM": dict(
        text_config=transformers.Gemma4UnifiedTextConfig(**_ASSISTANT)
    ),
    "Gemma3nForCausalLM": _GEMMA3N,
    "GPTNeoForCausalLM": dict(
        num_layers=2, attention_types=[[["global", "local"], 1]], window_size=4
    ),
    "Kolibri1_1ForCausalLM": _layers("sliding_attention", "indexed_attention")
    | dict(index_layers=[1], kv_source_layers=None, mlp_only_layers=[0], index_pool_size=8)
    | dict(
        index_compression=2,
        num_attention_heads=16,
        index_num_local_tokens=1,
        index_num_sink_tokens=1,
    ),
    "Lfm2MoeForCausalLM": _layers("conv", "full_attention", num_dense_layers=1),
    "LongcatFlashForCausalLM": dict(head_dim=HEAD_WIDTH // 2),
    "Qwen4ExpForCausalLM": _INDEXER,
    "ReformerForMaskedLM": _REFORMER,
    # Its loop over experts is traced once for each expert in each turn.
    "SwitchTransformers": dict(num_experts=2),
    "ReformerModelWithLMHead": dict(_REFORMER, is_decoder=True),
    "RwkvForCausalLM": dict(num_hidden_layers=2),
    "XmodForCausalLM XmodForMaskedLM": dict(default_language="en_XX"),
    "ZambaForCausalLM": dict(num_hidden_layers=2, layers_block_type=["hybrid", "hybrid"])
    | dict(attention_hidden_size=2 * WIDTH, attention_head_dim=WIDTH),
    # Images
    "BitForImageClassification": dict(num_groups=2),
    "CvtForImageClassification": dict(depth=[1, 2, 3], drop_path_rate=[0.0] * 3),
    "EfficientNetForImageClassification": dict(
        width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128, image_size=64
    ),
    "LevitForImageClassification LevitForImageClassificationWithTeacher": dict(image_size=128),
    "MobileViTV2ForImageClassification": dict(image_size=64, width_multiplier=0.125),
    "PerceiverForImageClassificationFourier": dict(num_cross_attention_heads=1),
    # Images and text
    "Apertus1p5": dict(image_token_offset=VOCABULARY, audio_token_offset=2 * VOCABULARY)
    | _text(vocab_size=3 * VOCABULARY)
    | _vision(channel_multiplier=[1, 1]),
    "Aria": dict(projector_patch_to_query_dict={16: 4}),
    "Blip2 InstructBlip": dict(image_token_index=60),
    "InstructBlipVideo": dict(video_token_index=60),
    "Chameleon": dict(
        vocabulary_map=_VISUAL_TOKENS | {f"IMGIMG{'ABCDEFGH'[i]}Z": 64 + i for i in range(8)},
        vq_config=dict(num_embeddings=8, resolution=8, channel_multiplier=[1, 1]),
    ),
    "CohereCompass": _text(**_COMPASS),
    "DeepseekOcr2": _text(num_hidden_layers=2, mlp_layer_types=["dense", "sparse"])
    | _vision(sam_config=dict(_SAM, image_size=768)),
    "DeepseekVLHybrid": dict(high_res_vision_config=_SAM),
    "DiffusionGemmaForBlockDiffusion": _text(
        num_experts=4, top_k_experts=2, moe_intermediate_size=WIDTH
    )
    | dict(vision_config=transformers.Gemma4VisionConfig()),
    "Dots3Note": _text(**_DOTS3),
    "Emu3": dict(
        vocabulary_map=_VISUAL_TOKENS | {f"<|visual token {i:06}|>": 64 + i for i in range(8)},
        vq_config=dict(codebook_size=8, channel_multiplier=[1, 1]),
    ),
    "Ernie4_5_VLMoe": _text(**_rope(3, 3, 2)),
    "Gemma3": _GEMMA3,
    "ShieldGemma2ForImageClassification": dict(_GEMMA3, yes_token_index=3, no_token_index=4),
    "Gemma4": dict(vision_config=transformers.Gemma4VisionConfig()),
    "Gemma4Unified": dict(vision_config=transformers.Gemma4UnifiedVisionConfig(patch_size=2)),
    "Glm46V Glm4v GlmOcr PaddleOCRVL Qwen2VL Qwen2_5_VL": _text(**_rope(2, 3, 3)),
    "Glm4vMoe": _text(**_rope(2, 1, 1, partial_rotary_factor=0.5)),
    "Glm5Next": _text(index_kpool=2),
    "Granite4Vision": _TILES
    | dict(downsample_rate="1/2", deepstack_layer_map=[[-1, 0]], spatial_target_layers=[0])
    | _vision(hidden_size=64, patch_size=14, image_size=56),
    "HunYuanVL": _text(**_rope(2, 2, 2, 2)),
    "HYV4VL": _text(**_rope(2, 1, 1)),
    "Inkling": _vision(patch_size=4, num_hidden_layers=2),
    "Kimi_K25": _vision(pos_emb_height=4, pos_emb_width=4),
    "Llama4": _vision(intermediate_size=4 * WIDTH),
    "LlavaNext LlavaNextVideo LlavaOnevision": _TILES,
    "MiniCPMOcr MiniCPMV4_6 MiniCPMV4_7": dict(image_token_id=60),
    "MistralLarge4": _text(kv_source_layers=None),
    "Mllama": _text(num_hidden_layers=2, cross_attention_layers=[1])
    | _vision(
        supported_aspect_ratios=[[1, 1], [1, 2]],
        intermediate_layers_indices=[0],
        vision_output_dim=2 * WIDTH,
    ),
    "Molmo2 Molmo3": dict(adapter_config=dict(vision_feature_layer=[0, 0]))
    | _vision(num_position_embeddings=16),
    "MuseGlimmer MuseSpark": dict(out_hidden_size=4 * WIDTH),
    "NemotronH_Omni_Reasoning_V3": dict(image_token_id=60),
    "Qwen2_5OmniThinker": _OMNI | _text(**_rope(2, 3, 3)),
    "Qwen3OmniMoeThinker": _OMNI,
    "Qwen4Exp": _text(**_INDEXER),
    "Step3p7": _text(sliding_window=4),
    "T5Gemma2": dict(encoder=_GEMMA3),
    "VipLlava": dict(vision_feature_layers=[-1, 0]),
    # Speech
    "CohereAsrV2": dict(alignment_head_config=dict(word_timestamp_layer=0, word_boundary_layer=0)),
    "Dia": dict(decoder_config=dict(num_channels=2), delay_pattern=[0, 1]),
    "FunAsrNano": dict(adaptor_config=dict(intermediate_size=WIDTH // 4)),
    "KyutaiSpeechToText": dict(codec_config=dict(upsample_groups=WIDTH, num_filters=4)),
    "MoonshineStreaming": dict(num_key_value_heads=HEADS),
    "VibeVoice": dict(audio_config=_TOKENIZER, semantic_model_config=_TOKENIZER),
    "VibeVoiceAsr": dict(
        acoustic_tokenizer_encoder_config=_TOKENIZER, semantic_tokenizer_encoder_config=_TOKENIZER
    ),
    "Voxtral": dict(
        audio_token_id=60, audio_config=dict(max_source_positions=8, intermediate_size=4 * WIDTH)
    ),
    "GlmAsr": dict(audio_config=dict(intermediate_size=4 * WIDTH)),
}
