"""Tiny seeded models of many kinds, and how a converted one is held to PyTorch."""

import copy
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers
from torch import nn
from torch.utils._pytree import tree_leaves

from jaxnative import export, interop
from jaxnative.export._ir.graph import leaves
from jaxnative.export.runtime._padding import Padded
from jaxnative.interop._caches import is_cache, plain_cache
from jaxnative.interop._modules import module_tensors

VOCABULARY = 50
TOLERANCE = 1e-4
EXAMPLE, OTHER, SINGLE = (2, 5), (3, 7), (1, 4)
"""A batch size, and a length from which each model's other free sizes follow."""


class Entry(NamedTuple):
    """``inputs(batch, length)`` gives the keyword arguments of ``build()``'s module."""

    build: Callable[[], nn.Module]
    inputs: Callable[[int, int], dict]

    def module(self, *, training=False):
        torch.manual_seed(0)
        module = self.build().train(training)
        with torch.no_grad():  # Zero biases, unit scales and tiny weights would hide mistakes.
            for parameter in module.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
            for name, buffer in module.named_buffers():
                if "running" in name:
                    buffer += 0.3 * torch.rand_like(buffer)
        return module

    def example(self, sizes=EXAMPLE):
        torch.manual_seed(1)
        return self.inputs(*sizes)


def hugging_face(name, inputs, **settings):
    def build():
        kind = getattr(transformers, name)
        return kind(kind.config_class(**copy.deepcopy(settings)))

    return Entry(build, inputs)


def tokens(batch, length):
    return torch.randint(3, VOCABULARY, (batch, length))


def text(batch, length):
    """The last row is padded, with a token that is padding to most of the models."""
    ids, mask = tokens(batch, length), torch.ones(batch, length, dtype=torch.int64)
    if length > 2:
        ids[-1, -2:], mask[-1, -2:] = torch.tensor([1, 0]), 0
    return {"input_ids": ids, "attention_mask": mask}


def prompt(batch, length):
    return text(batch, length) | {"use_cache": False}


def translation(batch, length):
    return prompt(batch, length) | {"decoder_input_ids": tokens(batch, length + 3)}


def speech(batch, length):
    return {
        "input_features": torch.randn(batch, 8, 24),
        "decoder_input_ids": tokens(batch, length),
        "use_cache": False,
    }


def square_images(side):
    return lambda batch, _: {"pixel_values": torch.randn(batch, 3, side, side)}


def images(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 8 * length, 8 * length + 8)}


def sequences(batch, length):
    return {"input": torch.randn(batch, length, 6)}


ENCODER = dict(hidden_size=16, intermediate_size=24, num_hidden_layers=1, num_attention_heads=2)
TEXT = dict(ENCODER, vocab_size=VOCABULARY, bos_token_id=2, eos_token_id=2)
DECODER = dict(TEXT, num_attention_heads=4, num_key_value_heads=2, attention_dropout=0.1)
VISION = dict(ENCODER, image_size=16, patch_size=8)
BOTH_HALVES = dict(
    vocab_size=VOCABULARY,
    d_model=16,
    dropout=0.1,
    pad_token_id=0,
    bos_token_id=2,
    eos_token_id=2,
    decoder_start_token_id=2,
    **{
        f"{half}_{name}": value
        for half in ("encoder", "decoder")
        for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
    },
)


def mobilenet():
    """With 2 of the 16 blocks, whose number the config does not set."""
    config = transformers.MobileNetV2Config(
        depth_multiplier=0.02, finegrained_output=False, tf_padding=False
    )
    module = transformers.MobileNetV2ForImageClassification(config)
    del module.mobilenet_v2.layer[2:]
    return module


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Linear(8, 4)
        self.first = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True))
        self.down = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.SiLU()
        )
        self.up = nn.ConvTranspose2d(8, 4, 2, stride=2)
        self.last = nn.Sequential(nn.Dropout2d(0.3), nn.Conv2d(16, 3, 1))

    def forward(self, image, step):
        angles = step[:, None] * torch.exp(-torch.arange(4.0))
        skip = self.first(image)
        skip = skip + self.time(torch.cat([angles.sin(), angles.cos()], 1))[..., None, None]
        low = self.down(skip)
        smooth = nn.functional.interpolate(low, scale_factor=2, mode="bilinear")
        return self.last(torch.cat([skip, self.up(low), smooth], 1))


def dcgan():
    """The generator, and after it the discriminator."""
    return nn.Sequential(
        *(nn.ConvTranspose2d(6, 8, 4, bias=False), nn.BatchNorm2d(8), nn.ReLU(True)),
        *(nn.ConvTranspose2d(8, 3, 4, 2, 1, bias=False), nn.Tanh()),
        *(nn.Conv2d(3, 8, 4, 2, 1, bias=False), nn.BatchNorm2d(8), nn.LeakyReLU(0.2, True)),
        *(nn.Conv2d(8, 1, 4, bias=False), nn.Sigmoid()),
    )


class GraphNetwork(nn.Module):
    """Attention over each node's incoming edges, and then a mean over the nodes."""

    def __init__(self):
        super().__init__()
        self.message, self.score, self.read = nn.Linear(6, 8), nn.Linear(16, 1), nn.Linear(8, 3)
        self.dropout = nn.Dropout(0.2)

    def forward(self, nodes, edges):
        source, target = edges
        hidden = self.message(nodes)
        scores = self.score(torch.cat([hidden[source], hidden.index_select(0, target)], 1))[:, 0]
        blank = scores.new_zeros(nodes.shape[0])
        top = blank.scatter_reduce(0, target, scores.detach(), "amax", include_self=False)
        weights = (scores - top[target]).exp()
        weights = weights / blank.scatter_add(0, target, weights)[target]
        gathered = torch.zeros_like(hidden).index_add_(0, target, weights[:, None] * hidden[source])
        return self.read(self.dropout(nn.functional.elu(hidden + gathered))).mean(0)


def graph(batch, length):
    count = batch * length
    return {"nodes": torch.randn(count, 6), "edges": torch.randint(count, (2, 2 * count + 1))}


def two_sequences(batch, length):
    return {
        "src": torch.randn(batch, length, 8),
        "tgt": torch.randn(batch, length + 3, 8),
        "tgt_mask": nn.Transformer.generate_square_subsequent_mask(length + 3),
        "src_key_padding_mask": text(batch, length)["attention_mask"] == 0,
        "tgt_is_causal": True,
    }


ZOO = {
    "gpt2": hugging_face("GPT2LMHeadModel", prompt, **TEXT, n_positions=16),
    "llama": hugging_face("LlamaForCausalLM", prompt, **DECODER),
    "qwen": hugging_face("Qwen3ForCausalLM", prompt, **DECODER, head_dim=4),
    "mixtral": hugging_face("MixtralForCausalLM", prompt, **DECODER, num_local_experts=4),
    "bert": hugging_face("BertForMaskedLM", text, **TEXT),
    "roberta": hugging_face("RobertaForSequenceClassification", text, **TEXT),
    "t5": hugging_face(
        "T5ForConditionalGeneration",
        translation,
        **dict(vocab_size=VOCABULARY, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2),
    ),
    "whisper": hugging_face(
        "WhisperForConditionalGeneration",
        speech,
        **dict(BOTH_HALVES, num_mel_bins=8, max_source_positions=12, max_target_positions=16),
    ),
    "vit": hugging_face(
        "ViTForImageClassification", square_images(16), **VISION, hidden_dropout_prob=0.1
    ),
    "clip": hugging_face(
        "CLIPModel",
        lambda *sizes: text(*sizes) | square_images(16)(*sizes),
        **dict(text_config=TEXT, vision_config=VISION, projection_dim=8),
    ),
    "convnext": hugging_face(
        "ConvNextForImageClassification",
        images,
        **dict(num_stages=2, hidden_sizes=[4, 8], depths=[1, 1], drop_path_rate=0.5),
    ),
    "resnet": hugging_face(
        "ResNetForImageClassification",
        images,
        **dict(embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1]),
    ),
    "mobilenet": Entry(mobilenet, images),
    "unet": Entry(
        UNet,
        lambda batch, n: {"image": torch.randn(batch, 3, 2 * n, 8), "step": torch.rand(batch)},
    ),
    "lstm": Entry(
        lambda: nn.LSTM(6, 8, 2, batch_first=True, dropout=0.3, bidirectional=True), sequences
    ),
    "gru": Entry(lambda: nn.GRU(6, 8, 2, batch_first=True, dropout=0.3), sequences),
    "transformer": Entry(lambda: nn.Transformer(8, 2, 1, 1, 12, batch_first=True), two_sequences),
    "dcgan": Entry(dcgan, lambda batch, _: {"input": torch.randn(batch, 6, 1, 1)}),
    "graph": Entry(GraphNetwork, graph),
}


@functools.cache
def converted(name, training=False):
    """A module of the zoo and its model. They are shared, so change neither."""
    module = ZOO[name].module(training=training)
    return module, export.from_torch(module, kwargs=ZOO[name].example())


def assert_close(ours, theirs, label, least_scale=0.0):
    """Within the tolerance, as a share of the tensor's largest finite value."""
    theirs = np.asarray(interop.from_torch(theirs))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), label
    scale = max(np.abs(theirs[np.abs(theirs) < 1e30]).max(initial=0), least_scale)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE * scale, err_msg=label)


def assert_buffers_match(buffers, module):
    for name, tensor in module_tensors(module)[1].items():
        assert_close(buffers[name], tensor, name)


def output_tensors(outputs):
    plain = [plain_cache(y) if is_cache(y) else y for y in tree_leaves(outputs)]
    return [torch.as_tensor(y) for y in tree_leaves(plain) if y is not None]


def _cut_to(output, shape):
    return output.array[tuple(map(slice, shape))] if isinstance(output, Padded) else output


def assert_matches(model, module, inputs, *, gradients=True, apply=None):
    """In outputs, in buffers, and in the gradients of a random mix of the outputs."""
    module, arrays = copy.deepcopy(module), interop.from_torch(inputs)
    wanted = output_tensors(module(**inputs))
    mixes = {i: torch.randn_like(y) for i, y in enumerate(wanted) if gradients and y.requires_grad}
    traced = {name: x for name, x in arrays.items() if isinstance(x, jax.Array)}

    def mixed(params, buffers, traced, mixes):
        outputs, buffers = (apply or model.apply)(params, buffers, **arrays | traced)
        outputs = [y for y in leaves(outputs) if y is not None]
        terms = (jnp.vdot(_cut_to(outputs[i], mix.shape), mix) for i, mix in mixes.items())
        return sum(terms, 0.0), (outputs, buffers)

    call = jax.jit(jax.grad(mixed, has_aux=True) if gradients else mixed)
    ours, (outputs, buffers) = call(model.params, model.buffers, traced, interop.from_torch(mixes))
    outputs = [y.trim() if isinstance(y, Padded) else y for y in outputs]
    for index, pair in enumerate(zip(outputs, wanted, strict=True)):
        assert_close(*pair, f"output {index}")
    assert_buffers_match(buffers, module)
    if gradients:
        parameters = module_tensors(module)[0]
        torch.autograd.backward([wanted[i] for i in mixes], list(mixes.values()))
        theirs = {name: 0 * x.data if x.grad is None else x.grad for name, x in parameters.items()}
        # A gradient that is 0 but for rounding, as of a bias before a norm, has no scale.
        least = 1e-2 * max(float(each.abs().max()) for each in theirs.values() if each.numel())
        for name, parameter in parameters.items():
            if name not in ours:
                assert parameter.grad is None, name
                continue
            assert_close(ours[name], theirs[name], f"the gradient of {name}", least)
