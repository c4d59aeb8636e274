"""Each option means what it does to ``transformers``, and a bad one is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
import torch
import transformers

from jaxnative.export._generate import options, scores
from tests.export.generate.models import MODELS, arrays, assert_same_tokens, converted, generated
from tests.export.zoo import VOCABULARY

INPUTS = MODELS["gpt2"].example((3, 7))
ENDS = {"eos_token_id": list(range(20, 30))}
SEARCHES = {
    "penalties": {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2, "max_length": 25},
    "ends": ENDS | {"min_length": 10, "pad_token_id": 0, "forced_eos_token_id": 4},
    "beams that end": ENDS | {"num_beams": 3, "num_return_sequences": 2, "length_penalty": 0.5},
    "early": ENDS | {"num_beams": 2, "early_stopping": True, "pad_token_id": 0},
    "never": ENDS | {"num_beams": 2, "early_stopping": "never", "repetition_penalty": 1.3},
}


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_gives_the_same_tokens(name, exhaustive):
    """Other prompts and numbers compile nothing, so they are cheap."""
    for seed in range(40 if exhaustive else 4):
        torch.manual_seed(seed)
        numbers = {"length_penalty": [0.5, 2.0, 0.0, -1.0][seed % 4]} if "beams" in name else {}
        inputs = MODELS["gpt2"].inputs(3, 3 + seed % 9)
        assert_same_tokens(*converted("gpt2"), inputs, **SEARCHES[name] | numbers)


@pytest.mark.parametrize(
    "settings",
    [
        {"no_repeat_ngram_size": 1, "suppress_tokens": [9, 900], "min_new_tokens": 2},
        {"no_repeat_ngram_size": 3, "bad_words_ids": [[7], [2], [3, 8], [4, 3, 9], [3, 3, 10]]},
        {"forced_bos_token_id": 6, "begin_suppress_tokens": [7, 8], "renormalize_logits": True},
        {"forced_eos_token_id": [6, 7], "max_length": 9, "repetition_penalty": 0.5},
        {"do_sample": True, "top_k": 5, "temperature": 0.7},
        {"do_sample": True, "top_k": 0, "top_p": 0.61},
        {"do_sample": True, "top_k": 7, "top_p": 0.83, "min_p": 0.3},
        {"do_sample": True, "top_k": 1, "top_p": 0.0, "num_beams": 2},
    ],
)
def test_scores_are_those_of_the_logits_processors(settings):
    """The scores have many ties, as in half precision."""
    settings, random = settings | {"eos_token_id": 2}, np.random.default_rng(0)
    module, tokens = MODELS["gpt2"].module(), random.integers(3, 5, (40, 12))
    logits = np.round(random.normal(size=(40, VOCABULARY)) * 4).astype(np.float32) / 2
    config = transformers.GenerationConfig(**settings)
    module._prepare_special_tokens(config)
    processors = module._get_logits_processor(config, 1, device="cpu")
    chosen = options.checked(options.merged({}, settings), 1, VOCABULARY)
    adjusted = jax.jit(scores.adjusted)
    for length in range(1, 12):
        expected = processors(torch.tensor(tokens[:, :length]), torch.tensor(logits))
        found = adjusted(logits, tokens, length, np.zeros(40, int), chosen)
        # Which of several equal scores survives is left to an unstable sort.
        order = np.sort if "top_p" in settings else np.asarray
        np.testing.assert_allclose(order(found), order(expected), rtol=1e-5)


def test_sampling_has_the_models_distribution():
    """Of pairs of tokens, so that two steps must also draw independently."""
    module, generator = converted("gpt2")
    settings = {"do_sample": True, "temperature": 1.5, "top_k": 6, "top_p": 0.9}
    settings |= {"max_new_tokens": 2, "eos_token_id": None}
    prompt, count = INPUTS["input_ids"][:1], 4000

    def chances(ids):
        first = settings | {"max_new_tokens": 1, "return_dict_in_generate": True}
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return generated(module, inputs, **first, output_scores=True).scores[0].double().softmax(1)

    longer = torch.cat([prompt.expand(VOCABULARY, -1), torch.arange(VOCABULARY)[:, None]], 1)
    expected = (chances(prompt).T * chances(longer)).flatten().numpy() * count
    tokens = generator.generate(
        prompt.numpy(), num_return_sequences=count, key=jax.random.key(0), **settings
    )
    counts = np.bincount(np.asarray(tokens)[:, -2:] @ [VOCABULARY, 1], minlength=expected.size)
    assert counts[expected == 0].sum() == 0
    assert scipy.stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 0.01


def test_sampled_beams_have_the_distribution_of_generate():
    module, generator = converted("gpt2")
    settings = {"do_sample": True, "num_beams": 2, "temperature": 5.0, "max_new_tokens": 1}
    inputs = {name: x[:1].expand(2000, -1) for name, x in INPUTS.items()}
    torch.manual_seed(0)
    ours = generator.generate(**arrays(inputs), key=jax.random.key(0), **settings)
    both = ours, generated(module, inputs, **settings)
    counts = np.array([np.bincount(x[:, -1], minlength=VOCABULARY) for x in both])
    assert scipy.stats.chi2_contingency(counts[:, counts.sum(0) > 10]).pvalue > 0.01


IDS = np.full((2, 4), 5)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
@pytest.mark.parametrize(
    ("ids", "given", "message"),
    [
        (IDS[:, :0], {}, r"input_ids must not be empty, got shape \(2, 0\)"),
        (IDS[0], {}, r"input_ids must be integers of shape \[batch, length\]"),
        (IDS / 2, {}, "input_ids must be integers"),
        (IDS.repeat(8, 1), {}, "has 32 tokens, which leaves no room .* max_length of 32"),
        (IDS, {"max_new_tokens": 29}, "do not fit .* pass max_new_tokens=28 or fewer"),
        (IDS, {"max_length": 33}, "do not fit the generator's max_length of 32"),
        (IDS, {"max_length": 4}, "max_length counts the prompt, so it must be above 4, got 4"),
        (IDS, {"max_new_tokens": 0}, "max_new_tokens must be at least 1, got 0"),
        (IDS, {"max_new_tokens": 2.0}, "max_new_tokens must be an int"),
        (IDS, {"attention_mask": IDS[:1]}, r"attention_mask must have shape \(2, 4\)"),
        (IDS, {"temprature": 2.0}, r"temprature=2.0 is not offered.*\['temperature'"),
        (IDS, {"typical_p": 0.5}, "typical_p=0.5 is not offered"),
        (IDS, {"do_sample": True}, "key must be a PRNG key"),
        (IDS, {"do_sample": True, "temperature": 0.0}, "temperature must be above 0, got 0.0"),
        (IDS, {"do_sample": True, "top_p": np.nan}, "top_p must be from 0 to 1, got nan"),
        (IDS, {"num_return_sequences": 2}, "num_return_sequences must be at most num_beams"),
        (IDS, {"forced_bos_token_id": 50}, "forced_bos_token_id must be from 0 to 49, got 50"),
        (IDS, {"params": {}}, "params must have the model's weights, but lacks"),
        (IDS, {"input_ids": IDS}, "input_ids was given twice"),
    ],
)
def test_bad_input_is_refused(ids, given, message, transform):
    generator = converted("gpt2")[1]
    with pytest.raises((TypeError, ValueError), match=f"^Generator.generate: .*{message}"):
        transform(lambda ids: generator.generate(ids, **given))(ids)


def test_a_bad_value_raises_or_under_jit_marks_its_row():
    generator = converted("gpt2")[1]

    def generate(ids, mask, penalty):
        return generator.generate(
            ids, attention_mask=mask, max_new_tokens=3, repetition_penalty=penalty
        )

    ones, second, jitted = np.ones_like(IDS), np.array([[0], [1]]), jax.jit(generate)
    for arguments, message, rows in [
        ((IDS, ones - second, 1.5), "the prompt in row 1 is empty", [False, True]),
        ((IDS + 50 * second, ones, 1.5), "55", [False, True]),
        ((IDS, ones, -1.0), "repetition_penalty must be above 0", [True, True]),
    ]:
        with pytest.raises((ValueError, IndexError), match=message):
            generate(*arguments)
        is_marked = jitted(*arguments) == jnp.iinfo(jnp.int32).min
        assert is_marked.all(1).tolist() == is_marked.any(1).tolist() == rows


def test_the_generation_config_gives_the_defaults():
    config = transformers.GenerationConfig(do_sample=True, top_k=3, typical_p=0.5, custom_entry=1)
    defaults = options.defaults_of(config)
    with pytest.raises(ValueError, match=r"sets typical_p=0\.5, .* pass typical_p=None"):
        options.merged(defaults, {})
    assert options.merged(defaults, {"typical_p": None})["top_k"] == 3
    assert options.merged(defaults, {"typical_p": 1.0, "top_k": None})["top_k"] == 0
