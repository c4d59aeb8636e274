"""The passes that hand attention its mask's structure, and fuse a head with its loss."""

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from jaxnative import export, interop, kernels
from tests.export import zoo
from tests.export.conversion import Wrapped, assert_close
from tests.export.test_passes import lowered


def attention_options(model):
    [node] = [x for x in lowered(model).nodes if x.op == "ops.scaled_dot_product_attention"]
    given = dict(
        zip("query key value attn_mask dropout_p is_causal".split(), node.args, strict=False)
    )
    given |= node.kwargs
    names = ("attn_mask", "is_causal", "key_mask", "enable_gqa")
    return {name for name in names if given.get(name)} | ({given.get("window")} - {None})


def padding(real):
    return real[:, None, None]


# Each takes the positions of the queries as a column, those of the keys, and a row's real tokens.
MASKS = {
    "causal": (lambda q, k, real: k <= q, {"is_causal"}),
    "reversed": (lambda q, k, real: q + 1 > k, {"is_causal"}),
    "padded": (lambda q, k, real: (q >= k) & padding(real), {"is_causal", "key_mask"}),
    "only padded": (lambda q, k, real: (q >= 0) & padding(real), {"key_mask"}),
    "windowed": (lambda q, k, real: (k <= q) & (k > q - 3), {"is_causal", 3}),
    "both ways": (lambda q, k, real: (q - k).abs() <= 1, {2}),
    "tril": (lambda q, k, real: real.new_ones(q.shape[0], k.shape[0]).tril(), {"is_causal"}),
    "triu": (
        lambda q, k, real: torch.full((q.shape[0], k.shape[0]), -torch.inf).triu(1),
        {"is_causal"},
    ),
    "strict": (lambda q, k, real: k < q, {"attn_mask"}),
    "shifted": (lambda q, k, real: k <= q + 1, {"attn_mask"}),
    "backward": (lambda q, k, real: k >= q, {"attn_mask"}),
    "steep": (lambda q, k, real: k + k <= q, {"attn_mask"}),
    "lopsided": (lambda q, k, real: (k <= q + 1) & (k >= q - 2), {"attn_mask"}),
    "either": (lambda q, k, real: (k <= q) | padding(real), {"attn_mask"}),
    "padded queries": (lambda q, k, real: (k <= q) & real[:, None, :, None], {"attn_mask"}),
    "ones added": (lambda q, k, real: (k <= q).float(), {"attn_mask"}),
    "transposed": (lambda q, k, real: (k <= q).mT, {"attn_mask"}),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_becomes_flags_only_if_they_say_the_same(name):
    mask, options = MASKS[name]

    def attend(x, real):
        positions = torch.arange(x.shape[2])
        return F.scaled_dot_product_attention(
            x, 2 * x, x.cos(), mask(positions[:, None], positions, real)
        )

    def inputs(batch, length):
        torch.manual_seed(length)
        real = torch.rand(batch, length) < 0.6
        real[0] = False
        return torch.randn(batch, 2, length, 4), real

    model = export.from_torch(Wrapped(attend), inputs(2, 5))
    assert attention_options(model) == options
    x, real = inputs(3, 7)
    wanted = attend(x.requires_grad_(), real)
    y, pull = jax.vjp(lambda x: model(x, real.numpy()), x.detach().numpy())
    assert_close((y, *pull(y)), (wanted.detach(), *torch.autograd.grad(wanted, x, wanted)))


@pytest.mark.parametrize(
    ("repeat", "options"),
    [
        (lambda x: x[:, :, None].expand(-1, -1, 2, -1, -1).reshape(2, 4, 5, 4), {"enable_gqa"}),
        (lambda x: x[:, None].expand(-1, 2, -1, -1, -1).reshape(2, 4, 5, 4), set()),
    ],
)
def test_heads_are_grouped_only_if_neighbours_share_them(repeat, options):
    def attend(q, k):
        return F.scaled_dot_product_attention(q, repeat(k), repeat(k.sin()))

    inputs = torch.randn(2, 4, 5, 4), torch.randn(2, 2, 5, 4)
    model = export.from_torch(torch.export.export(Wrapped(attend), inputs))
    assert attention_options(model) == options
    assert_close(model(*interop.from_torch(inputs)), attend(*inputs))


WIDE = {"hidden_size": 128, "num_attention_heads": 2}
STEPS = {
    "gpt2": zoo.hugging_face("GPT2LMHeadModel", zoo.prompt, **zoo.TEXT | WIDE, attn_pdrop=0.0),
    "llama": zoo.hugging_face(
        "LlamaForCausalLM", zoo.prompt, **zoo.TEXT | WIDE, num_key_value_heads=1
    ),
    "vit": zoo.hugging_face(
        "ViTForImageClassification",
        zoo.square_images(28),
        **zoo.VISION | WIDE | {"image_size": 28, "patch_size": 2},
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_training_step_in_bfloat16_takes_the_fused_attention(name):
    entry = STEPS[name]
    model = export.from_torch(
        entry.module(training=True), kwargs=entry.example(), autocast=jnp.bfloat16
    )
    inputs = interop.from_torch(entry.example((2, 256)))

    def loss(params):
        return model.apply(params, model.buffers, **inputs, key=jax.random.key(0))[0][
            "logits"
        ].sum()

    for platform, variant in {"cuda": "cudnn", "tpu": "splash"}.items():
        choices = kernels.explain(jax.grad(loss), model.params, platform=platform)
        [choice] = {str(x): x for x in choices if x.kernel == "attention"}.values()
        assert choice.variant == variant, choice
        assert ("causal=True" in choice.arguments) == (name != "vit")
        assert "masks=" not in choice.arguments


def language_model(vocabulary, **options):
    def inputs(batch, length):
        given = zoo.prompt(batch, length)
        return given | {
            "labels": given["input_ids"].masked_fill(given["attention_mask"] == 0, -100)
        }

    settings = zoo.TEXT | {"vocab_size": vocabulary, "n_positions": 1024}
    entry = zoo.hugging_face("GPT2LMHeadModel", inputs, **settings)
    module = entry.module()
    model = export.from_torch(module, kwargs=entry.example(), **options)
    step = jax.value_and_grad(
        lambda p, x: model.apply(p, model.buffers, **x, use_cache=False)[0]["loss"]
    )
    return entry, module, model, jax.jit(step)


def arrays(inputs):
    return interop.from_torch({name: x for name, x in inputs.items() if name != "use_cache"})


@pytest.mark.parametrize("autocast", [None, jnp.bfloat16])
def test_the_gradient_of_a_loss_needs_under_half_the_logits(autocast):
    entry, _, model, step = language_model(50_000, autocast=autocast)
    compiled = step.lower(model.params, arrays(entry.example((4, 512)))).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2048 * 50_000 * 4 / 2


def test_a_chunked_loss_has_pytorchs_gradient_alone_and_with_its_logits():
    entry, module, model, step = language_model(4096)
    inputs = entry.example((3, 200))
    zoo.assert_matches(model, module, inputs)
    loss, grads = step(model.params, arrays(inputs))
    wanted = module(**inputs).loss
    wanted.backward()
    assert_close(loss, wanted.detach())
    for name, grad in grads.items():
        zoo.assert_close(grad, module.get_parameter(name).grad, name, least_scale=1e-4)


@pytest.mark.parametrize(
    ("between", "is_fused"),
    [
        (lambda logits: logits[:, :-1].reshape(-1, 4096), True),
        (lambda logits: logits[:, 1:].contiguous().view(-1, 4096), True),
        (lambda logits: logits[:, 1:].flatten(0, 1) / 2, False),
        (lambda logits: logits[:, 1:].flatten(0, 1).flip(1), False),
    ],
)
def test_only_a_choice_of_rows_may_stand_between_a_head_and_its_loss(between, is_fused):
    class Head(nn.Linear):
        def forward(self, x, target):
            logits = between(super().forward(x))
            return F.cross_entropy(
                logits, target, ignore_index=3, label_smoothing=0.1, reduction="sum"
            )

    torch.manual_seed(0)
    module, inputs = (
        Head(4, 4096),
        {"x": torch.randn(2, 301, 4), "target": torch.randint(9, (600,))},
    )
    model = export.from_torch(module, kwargs=inputs)
    assert any(x.op == "runtime.chunked_gradient" for x in lowered(model).nodes) == is_fused
    zoo.assert_matches(model, module, inputs)
