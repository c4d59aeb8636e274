"""Published models on their own weights. The first run downloads them (1.2 GB)."""

import jax
import numpy as np
import pytest
import torch
import transformers

from examples.gpt.corpus import language_reference
from jaxnative import export, interop, optim
from tests.export.zoo import assert_matches, images, prompt, square_images, translation

pytestmark = [pytest.mark.usefixtures("only_if_exhaustive"), pytest.mark.optimised]


def speech(batch, length):
    return {
        "input_features": torch.randn(batch, 80, 3000).tanh(),
        "decoder_input_ids": prompt(batch, length)["input_ids"],
        "use_cache": False,
    }


PUBLISHED = {
    "distilbert/distilgpt2": ("AutoModelForCausalLM", prompt),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", translation),
    "microsoft/resnet-50": ("AutoModelForImageClassification", images),
    "google/vit-base-patch16-224": ("AutoModelForImageClassification", square_images(224)),
    "openai/whisper-tiny": ("AutoModelForSpeechSeq2Seq", speech),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_matches_pytorch(name):
    kind, inputs = PUBLISHED[name]
    module = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    torch.manual_seed(0)
    model = export.from_torch(module, kwargs=inputs(2, 12))
    assert_matches(model, module, inputs(1, 28), gradients=False)


def test_fine_tuning_follows_pytorch():
    name = "distilbert/distilgpt2"
    module = transformers.AutoModelForCausalLM.from_pretrained(name)  # Eval mode has no dropout.
    ids = transformers.AutoTokenizer.from_pretrained(name)(language_reference()[:9000]).input_ids
    batches = torch.tensor(ids[: 20 * 2 * 16]).reshape(20, 2, 16)
    model = export.from_torch(module, (batches[0],), {"labels": batches[0], "use_cache": False})
    ours, theirs = optim.AdamW(lr=5e-5), torch.optim.AdamW(module.parameters(), 5e-5, fused=True)

    @jax.jit(donate_argnums=(0, 1))
    def step(params, state, ids):
        loss, grads = jax.value_and_grad(
            lambda params: model.apply(params, model.buffers, ids, labels=ids)[0]["loss"]
        )(params)
        return *ours.step(params, grads, state), loss

    params, state, losses, wanted = model.params, ours.init(model.params), [], []
    for batch in batches:
        params, state, loss = step(params, state, interop.from_torch(batch))
        losses.append(float(loss))
        loss = module(batch, labels=batch, use_cache=False).loss
        loss.backward()
        theirs.step()
        theirs.zero_grad()
        wanted.append(loss.item())
    print(f"The losses differ by at most {np.abs(np.subtract(losses, wanted)).max():.1e}.")
    np.testing.assert_allclose(losses, wanted, rtol=0, atol=1e-3)
