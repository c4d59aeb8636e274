"""Tiny models that generate, and how a generator is held to their own ``generate``."""

import functools

import torch
import transformers

from jaxnative import export
from tests.export.zoo import VOCABULARY, hugging_face

MAX_LENGTH = 32
TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 2, "eos_token_id": 2, "pad_token_id": 1}
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA = TOKENS | SIZES | {"intermediate_size": 24, "num_key_value_heads": 2}
WINDOWS = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
HALVES = {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
}
BART = TOKENS | HALVES | {"d_model": 16, "decoder_start_token_id": 2}
T5 = TOKENS | {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 1, "num_heads": 2}
T5 |= {"pad_token_id": 0, "decoder_start_token_id": 0}


def _padded(batch, length):
    ids = torch.randint(3, VOCABULARY, (batch, length))
    mask = torch.arange(length) >= torch.arange(batch)[:, None] * 2 % length
    return ids.masked_fill(~mask, 1), mask.long()


def prompts(batch, length):
    """Each row has other padding, on the left."""
    return dict(zip(("input_ids", "attention_mask"), _padded(batch, length), strict=True))


def sources(batch, length):
    return {name: x.flip(1) for name, x in prompts(batch, length).items()}


def speech(batch, length):
    start = torch.tensor([[2, 7, 8]] * batch)
    return {"input_features": 3 * torch.randn(batch, 8, 24), "decoder_input_ids": start}


def images(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 16, 16)}


def decoder(name, **settings):
    return hugging_face(name, prompts, **settings)


def translator(name, **settings):
    return hugging_face(name, sources, **settings)


MODELS = {
    "llama": decoder("LlamaForCausalLM", **LLAMA),
    "gpt2": decoder("GPT2LMHeadModel", **TOKENS, **SIZES | {"num_hidden_layers": 1}),
    "t5": translator("T5ForConditionalGeneration", **T5),
    "gemma3": decoder("Gemma3ForCausalLM", **LLAMA, **WINDOWS, head_dim=4),
    "mixtral": decoder("MixtralForCausalLM", **LLAMA, num_local_experts=4, sliding_window=5),
    "whisper": hugging_face(
        "WhisperForConditionalGeneration",
        speech,
        **BART,
        num_mel_bins=8,
        max_source_positions=12,
        begin_suppress_tokens=[4, 2],
    ),
    "bart": translator("BartForConditionalGeneration", **BART),
    "bart_decoder": decoder("BartForCausalLM", **BART),
    "bloom": decoder("BloomForCausalLM", **TOKENS, **SIZES),
    "cohere": decoder("CohereForCausalLM", **LLAMA),
    "deepseek_v3": decoder(
        "DeepseekV3ForCausalLM",
        **LLAMA | {"num_key_value_heads": 4},
        **dict.fromkeys(["kv_lora_rank", "q_lora_rank", "moe_intermediate_size"], 8),
        **{"qk_rope_head_dim": 4, "qk_nope_head_dim": 4, "v_head_dim": 6, "n_routed_experts": 4},
        **{"n_group": 2, "topk_group": 1, "num_experts_per_tok": 2, "first_k_dense_replace": 1},
    ),
    "dynamic_rope": decoder(
        "LlamaForCausalLM", **LLAMA, rope_parameters={"rope_type": "dynamic", "factor": 2.0}
    ),
    "falcon": decoder("FalconForCausalLM", **TOKENS, **SIZES),
    "gemma2": decoder("Gemma2ForCausalLM", **LLAMA, **WINDOWS, head_dim=4),
    "gpt_bigcode": decoder("GPTBigCodeForCausalLM", **TOKENS, **SIZES),
    "gpt_neox": decoder("GPTNeoXForCausalLM", **TOKENS, **SIZES | {"hidden_size": 32}),
    "gpt_oss": decoder("GptOssForCausalLM", **LLAMA, **WINDOWS, head_dim=4, num_local_experts=4),
    "gptj": decoder("GPTJForCausalLM", **TOKENS, **SIZES, rotary_dim=2),
    "marian": translator("MarianMTModel", **BART, decoder_vocab_size=VOCABULARY),
    "mistral": decoder("MistralForCausalLM", **LLAMA, sliding_window=3),
    "mpt": decoder("MptForCausalLM", **TOKENS, **SIZES, use_cache=True),
    "olmo2": decoder("Olmo2ForCausalLM", **LLAMA),
    "opt": decoder("OPTForCausalLM", **TOKENS, **SIZES, ffn_dim=24),
    "phi3": decoder(
        "Phi3ForCausalLM",
        **LLAMA,
        original_max_position_embeddings=MAX_LENGTH,
        rope_parameters={"rope_type": "longrope", "short_factor": [1, 1.5], "long_factor": [2, 3]},
    ),
    "qwen2": decoder("Qwen2ForCausalLM", **LLAMA),
    "qwen3_moe": decoder(
        "Qwen3MoeForCausalLM",
        **LLAMA,
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=8,
    ),
    "vit_gpt2": hugging_face(
        "VisionEncoderDecoderModel",
        images,
        encoder={"model_type": "vit", **SIZES, "image_size": 16, "patch_size": 8},
        decoder={"model_type": "gpt2", **TOKENS, **SIZES, "add_cross_attention": True},
        decoder_start_token_id=2,
        pad_token_id=1,
    ),
}


def lively(entry):
    """A module with weights so large that its tokens depend on all that came before them."""
    module = entry.module()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return module


@functools.cache
def converted(name):
    module = lively(MODELS[name])
    return module, export.generator(module, MAX_LENGTH)


def arrays(inputs):
    return {name: x.numpy() for name, x in inputs.items()}


def generated(module, inputs, **options):
    """Whisper's own ``generate`` is a loop over long recordings, around this one."""
    return transformers.GenerationMixin.generate(module, **inputs, **options)


def assert_same_tokens(module, generator, inputs, **options):
    expected = generated(module, inputs, **options)
    assert generator.generate(**arrays(inputs), **options).tolist() == expected.tolist()
    return expected
