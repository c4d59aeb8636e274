"""Each architecture, tiny or published, gives the logits and the tokens of its own ``generate``."""

import numpy as np
import pytest
import torch
import transformers

from jaxnative import export
from tests.export.generate import models
from tests.export.generate.models import MODELS, arrays, assert_same_tokens, converted, generated

IN_CI = "gpt2", "t5", "mixtral", "whisper"
TEXTS = ["The capital of France is", "Translate to German: my cat likes to sleep all day.", "Hi"]


@pytest.mark.parametrize("name", MODELS)
def test_gives_the_logits_and_tokens_of_generate(name, request):
    if name not in IN_CI:
        request.getfixturevalue("only_if_exhaustive")
    module, generator = converted(name)
    inputs, lengths = MODELS[name].example((3, 7)), {"max_new_tokens": 12, "min_new_tokens": 9}
    assert_same_tokens(module, generator, inputs, **lengths)
    assert_same_tokens(module, generator, inputs, **lengths, num_beams=3)

    # A tiny model's best token may not depend on its context. Its logits after drawn tokens do.
    outputs = {"return_dict_in_generate": True, "output_logits": True, "do_sample": True}
    drawn = generated(
        module, inputs, max_new_tokens=9, min_new_tokens=9, temperature=9.0, **outputs
    )
    logits, cache = generator.prefill(**arrays(inputs))
    for expected, tokens in zip(drawn.logits, drawn.sequences[:, -9:].T, strict=True):
        np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-4)
        logits, cache = generator.step(tokens.numpy(), cache)


def test_an_encoder_decoder_takes_a_prompt():
    module, generator = converted("t5")
    inputs = MODELS["t5"].example((3, 7))
    for prompt in ([0, 5, 6], [5, 6]):
        given = inputs | {"decoder_input_ids": torch.tensor([prompt] * 3)}
        assert assert_same_tokens(module, generator, given, max_new_tokens=4).shape[1] == 7


def refusal(name, **settings):
    module = models.lively(models.decoder(name, **models.TOKENS, **settings))
    with pytest.raises((TypeError, ValueError)) as caught:
        export.generator(module, 32)
    return str(caught.value)


def test_a_cache_of_another_kind_is_refused_by_name():
    assert "LinearAttentionLayer" in refusal("MambaForCausalLM", hidden_size=8, num_hidden_layers=1)


def test_a_model_that_reads_positions_off_the_size_of_its_cache_is_refused():
    local = {"attention_types": [[["global", "local"], 1]], "window_size": 4}
    assert "gives other logits" in refusal("GPTNeoForCausalLM", **models.SIZES, **local)


@pytest.mark.usefixtures("only_if_exhaustive")
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("distilbert/distilgpt2", transformers.AutoModelForCausalLM),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", transformers.AutoModelForCausalLM),
        ("google/flan-t5-small", transformers.AutoModelForSeq2SeqLM),
    ],
)
def test_a_published_model_gives_its_tokens(name, kind):
    module = kind.from_pretrained(name, dtype=torch.float32)
    side = "right" if module.config.is_encoder_decoder else "left"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    generator = export.generator(module, 128)
    assert_same_tokens(module, generator, inputs, max_new_tokens=64)
    assert_same_tokens(module, generator, inputs, max_new_tokens=24, num_beams=4)


@pytest.mark.usefixtures("only_if_exhaustive")
def test_whisper_gives_its_tokens():
    name, time = "openai/whisper-tiny", np.arange(48_000) / 16_000
    module = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    processor = transformers.AutoProcessor.from_pretrained(name)
    sounds = [np.sin(900 * time**2) * np.sin(9 * time), np.random.default_rng(0).normal(size=9000)]
    features = processor(sounds, sampling_rate=16_000, return_tensors="pt").input_features
    names = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    prompt = [processor.tokenizer.convert_tokens_to_ids(names)] * 2
    generator = export.generator(module)
    with pytest.raises(TypeError, match="pass decoder_input_ids"):
        generator.generate(features.numpy())
    tokens = generator.generate(features.numpy(), decoder_input_ids=prompt, max_new_tokens=30)
    expected = module.generate(
        features, language="en", task="transcribe", max_new_tokens=30, return_dict_in_generate=True
    )
    assert tokens.tolist() == expected.sequences.tolist()
