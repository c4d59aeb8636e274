"""Architectures and corners of torch.nn beyond the zoo, which users will try too."""

import torch
import transformers
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from tests.export.zoo import (
    BOTH_HALVES,
    DECODER,
    TEXT,
    VISION,
    VOCABULARY,
    ZOO,
    Entry,
    hugging_face,
    images,
    prompt,
    sequences,
    square_images,
    text,
    tokens,
    translation,
)


def labelled(inputs):
    def with_labels(*sizes):
        given = inputs(*sizes)
        return given | {"labels": given["input_ids"].where(given["attention_mask"] == 1, -100)}

    return with_labels


def sound(batch, length):
    return {"input_values": torch.randn(batch, 20 * length)}


def fixed_length(inputs, length):
    return lambda batch, _: inputs(batch, length)


def checkpointing_llama():
    module = ZOO["llama"].build()
    module.gradient_checkpointing_enable()
    return module


def detr():
    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=3, **BOTH_HALVES)
    return transformers.DetrForObjectDetection(config)


class Variadic(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 4)

    def forward(self, *args, **kwargs):
        return self.layer(torch.cat([*args, *kwargs.values()], 1))


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(6, 6), nn.GELU())

    def forward(self, input):
        return checkpoint(self.block, input, use_reentrant=False) + input


class Adapted(nn.Linear):
    """A frozen layer with a low-rank update."""

    def __init__(self):
        super().__init__(6, 4)
        self.requires_grad_(False)
        self.down, self.up = nn.Parameter(torch.randn(2, 6)), nn.Parameter(torch.zeros(4, 2))

    def forward(self, input):
        return super().forward(input) + input @ self.down.T @ self.up.T


def attention(batch, length):
    return {
        "query": torch.randn(length + 3, batch, 8),
        "key": torch.randn(length, batch, 4),
        "value": torch.randn(length, batch, 6),
        "key_padding_mask": text(batch, length)["attention_mask"] == 0,
    }


def bags(batch, length):
    return {"input": tokens(batch, length).ravel(), "offsets": torch.arange(batch) * (length - 1)}


def signals(batch, length):
    return {"input": torch.randn(batch, 3, 4 * length)}


def layers(inputs, *makers):
    return Entry(lambda: nn.Sequential(*(make() for make in makers)), inputs)


_SOUND = dict(
    TEXT,
    conv_dim=[4, 4],
    conv_stride=[3, 2],
    conv_kernel=[4, 3],
    num_conv_pos_embeddings=4,
    num_conv_pos_embedding_groups=2,
    mask_time_prob=0.0,
    layerdrop=0.0,
)
_MAMBA = dict(vocab_size=VOCABULARY, hidden_size=16, state_size=4, num_hidden_layers=1)
_EXPERTS = dict(DECODER, num_experts_per_tok=2, moe_intermediate_size=8)

FURTHER = {
    "yoso": hugging_face("YosoForMaskedLM", text, **TEXT, max_position_embeddings=16),
    "gemma2": hugging_face("Gemma2ForCausalLM", prompt, **DECODER, head_dim=4, sliding_window=3),
    "gemma3": hugging_face("Gemma3ForCausalLM", prompt, **DECODER, head_dim=4, sliding_window=3),
    "mistral": hugging_face("MistralForCausalLM", prompt, **DECODER, sliding_window=3),
    "phi": hugging_face("PhiForCausalLM", prompt, **TEXT),
    "phi3": hugging_face("Phi3ForCausalLM", prompt, **DECODER, pad_token_id=0),
    "falcon": hugging_face("FalconForCausalLM", prompt, **TEXT, alibi=True),
    "bloom": hugging_face("BloomForCausalLM", prompt, **TEXT),
    "gpt_neox": hugging_face("GPTNeoXForCausalLM", prompt, **TEXT),
    "gptj": hugging_face("GPTJForCausalLM", prompt, **TEXT, rotary_dim=4),
    "opt": hugging_face("OPTForCausalLM", prompt, **TEXT, ffn_dim=24),
    "qwen_moe": hugging_face("Qwen3MoeForCausalLM", prompt, **_EXPERTS, num_experts=4),
    "gpt_oss": hugging_face(
        "GptOssForCausalLM", prompt, **DECODER, head_dim=4, num_local_experts=4, sliding_window=3
    ),
    "deepseek": hugging_face(
        "DeepseekV3ForCausalLM",
        prompt,
        **dict(_EXPERTS, num_key_value_heads=4, n_routed_experts=4, n_group=2, topk_group=1),
        **dict(first_k_dense_replace=0, kv_lora_rank=4, q_lora_rank=4, v_head_dim=4),
        **dict(qk_rope_head_dim=4, qk_nope_head_dim=4),
    ),
    "mamba": hugging_face("MambaForCausalLM", fixed_length(prompt, 5), **_MAMBA),
    "mamba2": hugging_face(
        "Mamba2ForCausalLM",
        fixed_length(prompt, 7),
        **dict(_MAMBA, num_heads=4, head_dim=8, n_groups=2, chunk_size=4),
    ),
    "deberta": hugging_face(
        "DebertaV2ForSequenceClassification",
        text,
        **dict(TEXT, relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=4),
        pooler_hidden_size=16,
    ),
    "distilbert": hugging_face("DistilBertForQuestionAnswering", text, **TEXT, hidden_dim=24),
    "albert": hugging_face("AlbertModel", text, **TEXT, embedding_size=8),
    "mpnet": hugging_face("MPNetModel", text, **TEXT),
    "modernbert": hugging_face(
        "ModernBertForMaskedLM", text, **TEXT, pad_token_id=0, cls_token_id=2, sep_token_id=2
    ),
    "fnet": hugging_face("FNetModel", lambda *sizes: {"input_ids": tokens(*sizes)}, **TEXT),
    "xlnet": hugging_face(
        "XLNetLMHeadModel", text, vocab_size=VOCABULARY, d_model=16, n_layer=1, n_head=2, d_inner=24
    ),
    "bart": hugging_face("BartForConditionalGeneration", translation, **BOTH_HALVES),
    "marian": hugging_face("MarianMTModel", translation, **BOTH_HALVES),
    "swin": hugging_face(
        "SwinForImageClassification",
        square_images(16),
        **dict(image_size=16, patch_size=2, embed_dim=4, window_size=2),
        **dict(depths=[2, 1], num_heads=[1, 2]),
    ),
    "beit": hugging_face("BeitModel", square_images(16), **VISION, use_relative_position_bias=True),
    "dinov2": hugging_face("Dinov2Model", square_images(24), **VISION),
    "siglip": hugging_face("SiglipVisionModel", square_images(16), **VISION),
    "detr": Entry(detr, images),
    "segformer": hugging_face(
        "SegformerForSemanticSegmentation",
        images,
        **dict(num_encoder_blocks=2, depths=[1, 1], sr_ratios=[2, 1], hidden_sizes=[4, 8]),
        **dict(num_attention_heads=[1, 2], decoder_hidden_size=8),
    ),
    "efficientnet": hugging_face(
        "EfficientNetForImageClassification",
        square_images(32),
        **dict(width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128),
    ),
    "mobilevit": hugging_face(
        "MobileViTForImageClassification",
        square_images(64),
        **dict(hidden_sizes=[8, 8, 8], neck_hidden_sizes=[8] * 7, num_attention_heads=2),
    ),
    "regnet": hugging_face(
        "RegNetModel", images, embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1], groups_width=4
    ),
    "videomae": hugging_face(
        "VideoMAEForVideoClassification",
        lambda batch, _: {"pixel_values": torch.randn(batch, 4, 3, 16, 16)},
        **dict(VISION, num_frames=4),
    ),
    "wav2vec2": hugging_face("Wav2Vec2ForCTC", sound, **_SOUND),
    "wavlm": hugging_face("WavLMModel", sound, **_SOUND),
    "patchtst": hugging_face(
        "PatchTSTForPrediction",
        lambda batch, _: {"past_values": torch.randn(batch, 12, 2)},
        **dict(num_input_channels=2, context_length=12, patch_length=4, patch_stride=2),
        **dict(d_model=8, num_hidden_layers=1, ffn_dim=8),
    ),
    "gpt2_loss": ZOO["gpt2"]._replace(inputs=labelled(prompt)),
    "bert_loss": ZOO["bert"]._replace(inputs=labelled(text)),
    "t5_loss": hugging_face(
        "T5ForConditionalGeneration",
        labelled(prompt),
        **dict(vocab_size=VOCABULARY, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2),
        decoder_start_token_id=0,
    ),
    "llama_checkpointed": Entry(checkpointing_llama, prompt),
    "checkpointed": Entry(Checkpointed, sequences),
    "variadic": Entry(
        Variadic, lambda batch, _: {"a": torch.randn(batch, 2), "b": torch.randn(batch, 4)}
    ),
    "adapted": Entry(Adapted, sequences),
    "attention": Entry(lambda: nn.MultiheadAttention(8, 2, 0.1, kdim=4, vdim=6), attention),
    "embedding_bag": Entry(lambda: nn.EmbeddingBag(VOCABULARY, 4, padding_idx=5), bags),
    "spectral_norm": layers(
        sequences,
        lambda: parametrizations.spectral_norm(nn.Linear(6, 4)),
        lambda: nn.utils.spectral_norm(nn.Linear(4, 3)),
    ),
    "weight_norm": layers(
        signals,
        lambda: parametrizations.weight_norm(nn.Conv1d(3, 4, 3, padding_mode="reflect", padding=1)),
        lambda: nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
        nn.PReLU,
    ),
    "orthogonal": layers(sequences, lambda: parametrizations.orthogonal(nn.Linear(6, 4))),
    "projected_lstm": Entry(lambda: nn.LSTM(6, 8, proj_size=3, batch_first=True), sequences),
}
