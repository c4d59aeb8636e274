"""The jobs to time, at their published sizes with random weights, or tiny."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import torch
import transformers
from jax import Array
from torch import Tensor, nn

from benchmarks.harness import Jitted, torch_device
from jaxnative import export, interop, kernels, optim
from jaxnative.nn import functional

LR = 1e-4


class Job(NamedTuple):
    """One piece of work, both ways. The first result of each is a number for the other to match.

    Attributes:
        ours: Takes ``arguments``, of which the first ``carried`` are donated and returned.
        pytorch: Makes PyTorch's contender, which is compiled if its argument is true.
        score: Makes that number of a first result which is not one itself.
    """

    ours: Callable[..., Any]
    arguments: tuple[Any, ...]
    carried: int
    pytorch: Callable[[bool], Callable[[], Tensor]]
    score: Callable[[Any], float] = float

    def jitted(self) -> Jitted:
        return Jitted(self.ours, *self.arguments, carried=self.carried)

    def attention(self) -> list[kernels.Choice]:
        found = kernels.explain(self.ours, *self.arguments)
        return [choice for choice in found if choice.kernel == "attention"]


class Row(NamedTuple):
    """``build(tiny)`` makes the job. The targets are speed-ups over PyTorch, on an H100."""

    size: str
    build: Callable[[bool], Job]
    eager_target: float
    compiled_target: float | None = None


class Autocast(nn.Module):
    """The loss of a model of ``transformers``, in bfloat16 autocast."""

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        super().__init__()
        kind = getattr(transformers, name)
        self.model = kind(kind.config_class(**settings))

    def forward(self, batch: dict[str, Tensor]) -> Any:
        with torch.autocast(batch["labels"].device.type, torch.bfloat16):
            return self.model(**batch).loss


def _training(name: str, settings: dict[str, Any], batch: dict[str, Tensor]) -> Job:
    module = Autocast(name, settings).train()
    model = export.from_torch(module, (batch,), dynamic_shapes=[dict.fromkeys(batch)])
    opt = optim.AdamW(LR)

    def step(loss: Array, params: Any, buffers: Any, state: Any, key: Array, batch: Any) -> Any:
        key, draw = jax.random.split(key)
        differentiated = jax.value_and_grad(model.apply, has_aux=True)
        (loss, buffers), grads = differentiated(params, buffers, batch, key=draw)
        params, state = opt.step(params, grads, state)
        return loss.astype(jnp.float32), params, buffers, state, key

    def pytorch(compiled: bool) -> Callable[[], Tensor]:
        own = copy.deepcopy(module).to(torch_device())
        given = {name: x.to(torch_device()) for name, x in batch.items()}
        optimizer = torch.optim.AdamW(own.parameters(), LR, fused=True)
        forward = torch.compile(own) if compiled else own

        def run() -> Tensor:
            loss: Tensor = forward(given)
            torch.autograd.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return run

    weights = jax.tree.map(jnp.copy, (model.params, model.buffers))
    carried = jnp.float32(0), *weights, opt.init(model.params), jax.random.key(0)
    return Job(step, (*carried, interop.from_torch(batch)), len(carried), pytorch)


def _real_tokens(rows: int, length: int) -> Tensor:
    """Each row is padded on the right, by up to a quarter."""
    return torch.arange(length) < torch.linspace(length, 0.75 * length, rows)[:, None]


_TINY = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2}
_TINY_TEXT = {**_TINY, "vocab_size": 32, "bos_token_id": 1, "eos_token_id": 1}


def _on_text(
    name: str, settings: dict[str, Any], shape: tuple[int, int], padded: bool, tiny: bool
) -> Job:
    if tiny:
        settings, shape = settings | _TINY_TEXT | {"num_key_value_heads": 1}, (2, 8)
    ids = torch.randint(32 if tiny else 30_000, shape)
    batch = {"input_ids": ids, "labels": ids.clone()}
    if padded:
        batch["attention_mask"] = (real := _real_tokens(*shape)).long()
        batch["labels"][~real] = -100
    return _training(name, settings | {"use_cache": False}, batch)


def _on_images(name: str, count: int, if_tiny: dict[str, Any], tiny: bool) -> Job:
    images = torch.randn((2, 3, 32, 32) if tiny else (count, 3, 224, 224))
    batch = {"pixel_values": images, "labels": torch.randint(1000, images.shape[:1])}
    return _training(name, {"num_labels": 1000} | (if_tiny if tiny else {}), batch)


def _attention(padded: bool, tiny: bool) -> Job:
    rows, _, length, _ = shape = (2, 2, 8, 8) if tiny else (4, 16, 2048, 128)
    tensors = [torch.randn(shape, dtype=torch.bfloat16) for _ in range(4)]
    real = _real_tokens(rows, length) if padded else None

    def ours(q: Array, k: Array, v: Array, cotangent: Array, real: Array | None) -> Any:
        attend = functools.partial(
            functional.scaled_dot_product_attention, is_causal=True, key_mask=real
        )
        result, pull = jax.vjp(attend, q, k, v)
        gradients = pull(cotangent)
        return jnp.abs(gradients[0][-1, 0].astype(jnp.float32)).mean(), result, gradients

    def pytorch(compiled: bool) -> Callable[[], Tensor]:
        *operands, cotangent = (x.to(torch_device()).detach().requires_grad_() for x in tensors)
        mask = None
        if real is not None:  # PyTorch takes padding only in a dense mask.
            mask = real[:, None, None] & torch.ones(length, length, dtype=torch.bool).tril()
            mask = mask.to(torch_device())

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return nn.functional.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)

        forward = torch.compile(attend) if compiled else attend

        def run() -> Tensor:
            gradients = torch.autograd.grad(forward(*operands), operands, cotangent)
            return gradients[0][-1, 0].float().abs().mean()

        return run

    return Job(ours, tuple(interop.from_torch([*tensors, real])), 0, pytorch)


def _adamw(dtype: torch.dtype, tiny: bool) -> Job:
    with torch.device("meta"):
        module = Autocast("GPT2LMHeadModel", _TINY_TEXT if tiny else {})
    grads = [torch.randn(p.shape).to(dtype) for p in module.parameters()]
    opt = optim.AdamW(LR)

    def ours(moved: Array, params: Any, state: Any, grads: Any) -> Any:
        params, state = opt.step(params, grads, state)
        return jnp.abs(params[-1].astype(jnp.float32)).mean(), params, state

    def pytorch(compiled: bool) -> Callable[[], Tensor]:
        params = [torch.zeros_like(grad, device=torch_device()) for grad in grads]
        for param, grad in zip(params, grads, strict=True):
            param.grad = grad.to(param.device)
        optimizer = torch.optim.AdamW(params, LR, fused=not compiled)
        step = torch.compile(optimizer.step) if compiled else optimizer.step

        def run() -> Tensor:
            step()
            return params[-1].float().abs().mean()

        return run

    arrays = interop.from_torch(grads)
    params = jax.tree.map(jnp.zeros_like, arrays)
    return Job(ours, (jnp.float32(0), params, opt.init(params), arrays), 3, pytorch)


def _decoding(tiny: bool) -> Job:
    settings: dict[str, Any] = _TINY_TEXT | {"num_key_value_heads": 1} if tiny else _LLAMA_1B
    auto: Any = transformers.AutoModelForCausalLM
    prompt, new = (4, 4) if tiny else (128, 128)
    with torch_device():
        config = transformers.LlamaConfig(**settings)
        config.eos_token_id = None
        module = auto.from_config(config, dtype=torch.bfloat16).eval()
        ids = torch.randint(config.vocab_size, (1, prompt))

    def pytorch(compiled: bool) -> Callable[[], Tensor]:
        cache = "static" if compiled else None  # On a GPU, this compiles the step.
        return functools.partial(
            module.generate, ids, max_new_tokens=new, cache_implementation=cache
        )

    def share_of_best_logit(tokens: Any) -> float:
        """Rounding soon parts two greedy searches, but each token must be about the best."""
        tokens = torch.tensor(tokens.tolist(), device=ids.device)
        with torch.no_grad():
            logits = module(tokens).logits[:, prompt - 1 : -1].float()
        return float(logits.gather(2, tokens[:, prompt:, None]).mean() / logits.amax(2).mean())

    ours = functools.partial(export.Generator.generate, max_new_tokens=new)
    arguments = export.generator(module, prompt + new), interop.from_torch(ids)
    return Job(ours, arguments, 0, pytorch, share_of_best_logit)


# cuDNN's kernel has no dropout in JAX, so attention drops nothing here, on either side.
_GPT2 = "GPT2LMHeadModel", {"attn_pdrop": 0.0}, (8, 1024), False
_BERT = "BertForMaskedLM", {"attention_probs_dropout_prob": 0.0}, (32, 512), True
_LLAMA_SIZES = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 12}
_LLAMA_HEADS = {"num_attention_heads": 16, "num_key_value_heads": 4}
_LLAMA = "LlamaForCausalLM", _LLAMA_SIZES | _LLAMA_HEADS, (4, 2048), True
_LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
_LLAMA_1B |= {"num_key_value_heads": 8, "vocab_size": 128_256, "tie_word_embeddings": True}
_VIT = "ViTForImageClassification", 64, _TINY | {"image_size": 32, "intermediate_size": 16}
_TINY_RESNET = {"depths": [1], "hidden_sizes": [16], "embedding_size": 8}
_RESNET = "ResNetForImageClassification", 128, _TINY_RESNET
_HEADS = "4 x 16 heads of 2,048 x 128"

ROWS = {
    "GPT-2 step": Row("124M, 8 x 1,024", functools.partial(_on_text, *_GPT2), 1.3, 1),
    "Llama step": Row("12 layers, 4 x 2,048, padded", functools.partial(_on_text, *_LLAMA), 1.3, 1),
    "BERT step": Row("base, 32 x 512, padded", functools.partial(_on_text, *_BERT), 1.3, 1),
    "ViT step": Row("base, 64 images", functools.partial(_on_images, *_VIT), 1.3, 1),
    "ResNet step": Row("50 layers, 128 images", functools.partial(_on_images, *_RESNET), 1.3, 1),
    "Causal attention": Row(_HEADS, functools.partial(_attention, False), 0.95),
    "Padded causal attention": Row(_HEADS, functools.partial(_attention, True), 0.95),
    "AdamW, float32": Row("124M", functools.partial(_adamw, torch.float32), 1),
    "AdamW, bfloat16": Row("124M", functools.partial(_adamw, torch.bfloat16), 1),
    "Decoding": Row("Llama 1B, 128 tokens after 128", _decoding, 3, 1),
}
