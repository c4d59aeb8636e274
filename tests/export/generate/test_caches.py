"""``from_torch`` takes and gives a cache of ``transformers``."""

import copy

import numpy as np
import pytest
import torch
import transformers

from jaxnative import export, interop
from tests.export.generate import models
from tests.export.generate.models import MODELS


def ids(length, batch=2):
    return torch.randint(3, 50, (batch, length))


def assert_same(outputs, expected):
    np.testing.assert_allclose(outputs["logits"], expected.logits.detach(), atol=1e-5)


def test_a_cache_goes_from_call_to_call_past_its_sliding_window():
    settings = models.LLAMA | {"num_hidden_layers": 1, "sliding_window": 4}
    module = models.decoder("MistralForCausalLM", **settings).module()
    first = export.from_torch(module, (ids(3),))
    example = module(ids(3)).cache
    later = export.from_torch(module, (ids(2),), {"cache": example}, share=first)
    assert example.get_seq_length() == 3

    prompt = ids(6, 3)
    outputs, expected = first(prompt.numpy()), module(prompt)
    for tokens in (ids(2, 3), ids(3, 3)):
        from_pytorchs = later(tokens.numpy(), cache=interop.from_torch(expected.cache))
        outputs = later(tokens.numpy(), cache=outputs["cache"])
        expected = module(tokens, cache=expected.cache)
        assert_same(outputs, expected)
        assert_same(from_pytorchs, expected)
    assert outputs["cache"]["layers"][0]["keys"].shape == (3, 2, 11, 4)


def test_a_window_that_only_the_cache_applies_is_refused():
    """Llama's mask has no window, but its cache takes one from the config."""
    settings = models.LLAMA | {"num_hidden_layers": 1, "sliding_window": 64}
    module = models.decoder("LlamaForCausalLM", **settings).module()
    with pytest.raises(ValueError, match="builds no mask for that window"):
        export.generator(module, max_length=128)
    with pytest.raises(ValueError, match="builds no mask for that window"):
        export.from_torch(module, (ids(2),), {"cache": module(ids(3)).cache})


class Remembering(torch.nn.Module):
    """Gives the mean of the keys that a sliding layer still holds."""

    def __init__(self, read):
        super().__init__()
        self.read, self.config = read, transformers.MistralConfig(sliding_window=4)

    def forward(self, x, cache=None):
        cache = transformers.DynamicCache(config=self.config) if cache is None else cache
        cache.update(x, x, 0)
        return self.read(cache, x).mean(2), cache


@pytest.mark.parametrize(
    "read",
    [
        lambda cache, x: cache.layers[0].keys,
        lambda cache, x: next(iter(cache))[0],
        lambda cache, x: cache.update(x, x, 0)[0],
    ],
    ids=["attribute", "iteration", "second update"],
)
def test_a_model_that_sees_what_its_window_dropped_gets_pytorchs_cache(read):
    module, x = Remembering(read), torch.randn(2, 1, 7, 3)
    expected, cache = module(x)
    mean, plain = export.from_torch(module, (torch.randn(2, 1, 6, 3),))(x.numpy())
    np.testing.assert_allclose(mean, expected, atol=1e-6)
    np.testing.assert_array_equal(plain["layers"][0]["keys"][:, :, -3:], cache.layers[0].keys)
    with pytest.raises(ValueError, match="cache has a sliding window"):
        export.from_torch(module, (x, cache))


def test_a_static_cache_keeps_its_shape():
    module = MODELS["gpt2"].module()
    cache = transformers.StaticCache(module.config, 12)
    with pytest.raises(TypeError, match="early_initialization"):
        export.from_torch(module, (ids(2),), {"cache": cache})
    with torch.no_grad():
        module(ids(3), cache=cache)
    model, plain = export.from_torch(module, (ids(2),), {"cache": cache}), interop.from_torch(cache)
    for tokens in (ids(2), ids(2)):
        outputs = model(tokens.numpy(), cache=plain)
        assert_same(outputs, module(tokens, cache=cache))
        plain = outputs["cache"]
    assert plain["layers"][0]["length"] == 7


@pytest.mark.usefixtures("only_if_exhaustive")
def test_an_encoder_decoders_cache_passes_compare():
    module, inputs = MODELS["t5"].module(), {"input_ids": ids(5), "decoder_input_ids": ids(3)}
    with torch.no_grad():
        inputs["cache"] = module(**inputs).cache
    outputs = export.from_torch(module, (), inputs)(**interop.from_torch(inputs))
    assert_same(outputs, module(**copy.deepcopy(inputs)))
    assert "All agree" in str(export.compare(module, (), inputs))


def test_a_cache_that_is_updated_and_not_returned_is_refused():
    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = MODELS["gpt2"].module()

        def forward(self, ids, cache):
            return self.model(ids, cache=cache).logits

    with pytest.raises(
        ValueError, match="updates the cache that it is given, so it must return it"
    ):
        export.from_torch(Logits(), (ids(2), transformers.DynamicCache()))
