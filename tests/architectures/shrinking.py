"""Shrinks any configuration of transformers by the names of its settings.

All widths become one number, so that those which must agree still do. ``special_settings`` has what
these rules cannot know.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
import re
import sys
from unittest import mock

from transformers import PreTrainedConfig

WIDTH, HEADS, VOCABULARY = 32, 2, 128
HEAD_WIDTH = WIDTH // HEADS
ORDINARY_TOKENS = range(3, 50)
"""What the inputs are made of. Special tokens keep a lower number, or get the next higher one."""

_DEPTH = re.compile(
    r"(^|_)(n|num)_(?!conv|kv_shared)(\w+_)?layers?$|(en|de)coder_layers$"
    r"|^(layers|(resampler_)?depth|num_((res_)?blocks|self_attends_per_block|layers_per_stack))$"
)
_TOKEN = re.compile(r"token_(ids?|index)$|^(im_\w+|image_\w+|\w+_patch|point_\w+|seg_mask)_id$")
_RANDOM = re.compile(r"drop(out|_path|_rate|_connect|_prob)|pdrop|layerdrop|jitter|mask_\w+_prob")
_CHUNKED = ("torch_chunk_gated_delta_rule", "chunk_kimi_delta_attention")

# The first pattern that a setting's name matches gives its largest value. None leaves it alone.
_LIMITS = {
    r"vocab|codebook_size|^num_embeddings$": VOCABULARY,
    r"qk_(no|ro)pe_head_dim|rotary_dim": HEAD_WIDTH // 2,
    r"head_?(dim|size)|d_head$|^(d_kv|dim_head|kv_channels)$": HEAD_WIDTH,
    # With fewer, scores are often all clipped to 0, and topk's choice among equals is not defined.
    r"^index(er)?_(n|num)_heads$": 16,
    r"(heads|n_head)(_per_layer)?$|num_query_groups": HEADS,
    r"experts_per_tok|^moe_(top)?k$|^top_k_experts$": 2,
    r"experts$|^zero_expert_num$": 4,
    r"^(n_groups?|num_expert_group|o_groups|num_conv_pos_embedding_groups)$": 2,
    r"^(topk_group|first_k_dense_replace|(mamba_)?expand|[HL]_cycles)$": 1,
    r"sliding_window(_size)?$|^(local_attention|attention_(window|chunk)(_size)?)$": 4,
    r"^(mamba_)?chunk_size$|state_size$|d_state$|^(index_topk|num_conv_pos_embeddings)$": 4,
    r"^(latent_query_num|num_query_tokens)$": 4,
    r"^insert_layer_id$": 0,
    r"^(hc_sinkhorn_iters|hc_mult|hc_count|altup_num_inputs|num_codebooks)$": 2,
    r"^(depths?|num_block_repeats|n_attn_blocks|block_sizes)$|^stage_num": 1,
    r"^max_(position_embeddings|seq_len)$|^n_positions$": 512,
    r"^max_source_positions$": 64,
    r"(image|img|patch|window|chunk|kernel|block|grid|crop|frame|context|pool|merge)_size": None,
    r"(size|dim|channels?|width|rank|dimension)s?(_|$)": WIDTH,
    r"^(d_\w+|n_embd|dff|num_filters|mamba_d_ssm)$": WIDTH,
}

# Some configurations leave these to the checkpoint.
_IF_MISSING = {
    "vocab_size": VOCABULARY,
    "head_dim": HEAD_WIDTH,
    "num_key_value_heads": HEADS,
    "num_experts_per_tok": 2,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
}

_ALWAYS = {
    "vision_feature_layer": -1,
    # Batch normalisation follows it, so its gradient is 0 but for each library's rounding.
    "convolution_bias": False,
}


def shrunk(config_class, overrides):
    """``overrides`` has the last word, with a dict of them for each nested configuration.

    A whole configuration among them stands for a default that is missing, and is shrunk in turn.
    """
    tokens = collections.defaultdict(itertools.count(ORDINARY_TOKENS.stop).__next__)

    def renumber(token):
        return token if token < ORDINARY_TOKENS.start else tokens[token]

    nested = {name: x for name, x in overrides.items() if isinstance(x, PreTrainedConfig)}
    return _shrunk(config_class(**nested), overrides, renumber)


@contextlib.contextmanager
def short_chunks(module):
    """Linear attention unrolls a loop over a chunk, whose length of 64 is in no configuration."""
    sources = {sys.modules[type(each).__module__] for each in module.modules()}
    with contextlib.ExitStack() as stack:
        for source, name in itertools.product(sources, _CHUNKED):
            if function := vars(source).get(name):
                shorter = functools.partial(function, chunk_size=4)
                stack.enter_context(mock.patch.object(source, name, shorter))
        yield


def _shrunk(default, overrides, renumber):
    names = {field.name for field in dataclasses.fields(default)}
    before = {name: x for name, x in vars(default).items() if name in names}
    settings = {name: _setting(name, x, renumber) for name, x in before.items()}
    settings |= _fewer_layers(before, settings) | _grouped_heads(before) | _smaller_images(before)
    settings |= overrides
    for name, value in before.items():
        if isinstance(value, PreTrainedConfig):
            own = overrides.get(name)
            settings[name] = _shrunk(value, own if isinstance(own, dict) else {}, renumber)
    return type(default)(**settings)


def _setting(name, value, renumber):
    if isinstance(value, list | tuple):
        return type(value)(_setting(name, each, renumber) for each in value)
    if name in _ALWAYS:
        return _ALWAYS[name]
    if value is None:
        return _IF_MISSING.get(name)
    if name == "rope_parameters":
        return _rope(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if _RANDOM.search(name):
        return type(value)(0)
    if isinstance(value, float):
        return value
    if _TOKEN.search(name):
        return renumber(value)
    limit = next((x for pattern, x in _LIMITS.items() if re.search(pattern, name)), None)
    return value if limit is None else min(value, limit)


def _rope(parameters):
    """Multimodal rotary embeddings divide a head's frequencies among time, height and width."""
    parameters = {name: _rope(x) if isinstance(x, dict) else x for name, x in parameters.items()}
    if sections := parameters.get("mrope_section"):
        frequencies = int(HEAD_WIDTH * parameters.get("partial_rotary_factor", 1)) // 2
        share, rest = divmod(frequencies, len(sections))
        parameters["mrope_section"] = [share + (i < rest) for i in range(len(sections))]
    return parameters


def _fewer_layers(before, settings):
    """Keeps a layer of each kind. A list with an entry for each layer and few values tells them."""
    changes = {}
    for name, depth in before.items():
        if not (_DEPTH.search(name) and type(depth) is int and depth > 0):
            continue
        lists = {
            key: each
            for key, each in settings.items()
            if isinstance(each, list | tuple) and len(each) == depth and not key.startswith("conv_")
        }
        kept = _covering([each for each in lists.values() if len(set(map(str, each))) <= 4])
        if before.get("first_k_dense_replace") and len(kept) == 1:
            kept = [0, depth - 1]
        changes[name] = len(kept)
        changes |= {key: type(each)(each[i] for i in kept) for key, each in lists.items()}
    for name in before.keys() & {"global_attn_indexes", "fullatt_block_indexes"}:
        changes = dict.fromkeys(changes, 2) | {name: [1]}
    return changes | {name: [0] for name in before.keys() & {"deepstack_visual_indexes"}}


def _covering(lists):
    """Few indices, at which the lists have all of their values."""
    layers = [set(enumerate(map(str, values))) for values in zip(*lists, strict=True)]
    missing, kept = set().union(*layers), []
    while missing:
        kept.append(max(range(len(layers)), key=lambda i: len(layers[i] & missing)))
        missing -= layers[kept[-1]]
    return sorted(kept) or [0]


def _grouped_heads(before):
    heads, groups = before.get("num_attention_heads"), before.get("num_key_value_heads")
    return {"num_key_value_heads": 1} if type(groups) is int and groups < (heads or 0) else {}


def _smaller_images(before):
    """Four patches a side, for a model that has one stage."""
    side, patch = before.get("image_size"), before.get("patch_size")
    if type(patch) is int and side and "depths" not in before:
        return {"image_size": 4 * patch if type(side) is int else [4 * patch] * 2}
    return {}
