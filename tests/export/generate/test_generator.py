"""A generator under transforms, on a mesh, beside a model in training, and token by token."""

import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers

from jaxnative import export, interop
from jaxnative.export._generate import loop
from tests.export.generate import models
from tests.export.generate.models import MODELS, arrays, converted, generated

INPUTS = MODELS["gpt2"].example((4, 7))
ENDS = {"eos_token_id": list(range(20, 40)), "max_new_tokens": 20}


def test_trains_and_generates_in_one_program_with_one_copy_of_the_weights():
    module = models.lively(MODELS["gpt2"]).train()
    model = export.from_torch(module, (), INPUTS | {"labels": INPUTS["input_ids"]})
    generator = export.generator(module, 32, share=model)
    assert module.training
    assert {id(x) for x in jax.tree.leaves(generator) if x.size} <= set(
        map(id, jax.tree.leaves(model))
    )

    @jax.jit(donate_argnums=0)
    def step(params, inputs):
        def loss(params):
            given = inputs | {"labels": inputs["input_ids"], "key": jax.random.key(0)}
            return model.apply(params, model.buffers, **given)[0]["loss"]

        params = jax.tree.map(jnp.subtract, params, jax.grad(loss)(params))
        return params, generator.generate(**inputs, params=params, **ENDS)

    before = generated(module.eval(), INPUTS, **ENDS)
    params, tokens = step(model.params, arrays(INPUTS))
    module.load_state_dict(interop.to_torch(model.state_dict(params)))
    expected = generated(module, INPUTS, **ENDS)
    assert expected.tolist() != before.tolist()
    assert tokens.tolist() == torch.nn.functional.pad(expected, (0, 27), value=1)[:, :27].tolist()
    # The generator's own arrays were donated.
    assert generator.generate(**arrays(INPUTS), params=params, **ENDS).tolist() == expected.tolist()


@pytest.mark.parametrize(("kind", "beams"), [("Auto", 1), ("Explicit", 2)])
def test_a_sharded_batch_stays_sharded(kind, beams):
    module, generator = converted("gpt2")
    mesh = jax.make_mesh((4,), ("data",), (getattr(jax.sharding.AxisType, kind),))
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "num_beams": beams}

    def generate(generator, inputs):
        return generator.generate(**inputs, **options)

    with jax.set_mesh(mesh):
        inputs = jax.device_put(arrays(INPUTS), jax.P("data"))
        for tokens in (generate(generator, inputs), jax.jit(generate)(generator, inputs)):
            assert tokens.tolist() == generated(module, INPUTS, **options).tolist()
            assert tokens.addressable_shards[0].data.shape == (1, 11)


def test_stream_yields_the_columns_of_generate():
    generator = converted("gpt2")[1]
    options = arrays(INPUTS) | ENDS | {"do_sample": True, "key": jax.random.key(1)}
    columns = list(generator.stream(**options))
    assert 1 < len(columns) < 20
    assert np.stack(columns, 1).tolist() == generator.generate(**options)[:, 7:].tolist()
    with pytest.raises(ValueError, match="beams settle only at the end"):
        generator.stream(**options, num_beams=2)
    with pytest.raises(TypeError, match="cannot run under a transform"):
        jax.jit(generator.stream)(options["input_ids"])


def test_other_lengths_compile_nothing():
    module, generator = converted("gpt2")
    generator.generate(jnp.full((1, 9), 5), max_new_tokens=2)
    prompts = [torch.tensor([[1, 1, 5, 8] * 4])[:, -length:] for length in (1, 4, 7, 16)]
    given = [jax.device_put(x.numpy()) for x in prompts]
    events = []

    def note(event, seconds, **details):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        found = [generator.generate(x, max_new_tokens=x.size).tolist() for x in given]
        assert not events
        generator.generate(np.full((1, 17), 5), max_new_tokens=2)
        assert any("compile" in event for event in events)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    # No mask is given, so the padding token is masked.
    assert found == [module.generate(x, max_new_tokens=x.numel()).tolist() for x in prompts]


def test_step_keeps_its_cache_and_refuses_a_full_one():
    generator = pickle.loads(pickle.dumps(converted("gpt2")[1]))
    logits, cache = generator.prefill(np.full((2, 31), 5))
    tokens = logits.argmax(1)
    _, full = generator.step(tokens, cache)
    assert (cache.length, full.length) == (31, 32)
    assert not cache.mask[:, 31].any()
    with pytest.raises(ValueError, match="the cache is full"):
        generator.step(tokens, full)
    assert jnp.isnan(jax.jit(generator.step)(tokens, full)[0]).all()
    with pytest.raises(ValueError, match=r"tokens must have shape \(2,\), got \(2, 1\)"):
        generator.step(tokens[:, None], cache)


def test_logits_of_nan_are_refused():
    generator = converted("gpt2")[1]
    params = generator.params | {"transformer.ln_f.bias": jnp.full(16, jnp.nan)}
    with pytest.raises(ValueError, match="logits have a NaN"):
        generator.generate(**arrays(INPUTS), params=params, **ENDS)


@pytest.mark.optimised
def test_the_loop_copies_no_cache_and_the_prompt_has_one_row_of_logits():
    config = transformers.LlamaConfig(**models.LLAMA | {"num_hidden_layers": 1, "vocab_size": 777})
    generator = export.generator(transformers.LlamaForCausalLM(config), 200)
    decoder, prompt, options = generator._request(
        np.full((3, 9), 5), {"max_new_tokens": 150}, None, None, None
    )
    assert set(
        re.findall(r"\[([\d,]*),777\]", str(jax.make_jaxpr(loop.prefill)(decoder, *prompt)))
    ) <= {"3", "3,1", "1,1"}
    state = generator._start(decoder, prompt, options, None)
    text = loop.extend.lower(state, decoder, options, None, 20).compile().as_text()
    assert re.search(r"f32\[3,2,200,4\]\S* dynamic-update-slice\(", text)
    assert not re.search(r"f32\[3,2,(1,)?(200,4|4,200)\]\S* (copy|transpose)\(", text)


@pytest.mark.parametrize("how", ["autocast", "bfloat16", "scan", "x64"])
def test_takes_other_precisions_and_stacked_weights(how, request):
    if how != "autocast":
        request.getfixturevalue("only_if_exhaustive")
    module = MODELS["llama" if how != "autocast" else "gpt2"].module()
    outputs = {"return_dict_in_generate": True, "output_logits": True}
    expected = generated(module, INPUTS, max_new_tokens=2, min_new_tokens=2, **outputs)
    settings = {"autocast": jnp.bfloat16} if how == "autocast" else {}
    if how == "scan":
        settings["share"] = export.from_torch(module, (), INPUTS).scan("model.layers")
    with jax.enable_x64(how == "x64"):
        generator = export.generator(module.bfloat16() if how == "bfloat16" else module, **settings)
        _, cache = generator.prefill(**arrays(INPUTS))
        logits, cache = generator.step(expected.sequences[:, 7].numpy(), cache)
        assert generator.generate(**arrays(INPUTS), max_new_tokens=2, num_beams=2).shape == (4, 9)
    is_half = how in ("autocast", "bfloat16")
    assert cache.layers[0]["values"].dtype == (jnp.bfloat16 if is_half else jnp.float32)
    np.testing.assert_allclose(logits, expected.logits[1], atol=0.05 if is_half else 1e-5)


def test_refuses_what_cannot_generate():
    with pytest.raises(TypeError, match="that can generate, got a Linear"):
        export.generator(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="at most the model's 1024 positions, got 1025"):
        export.generator(MODELS["gpt2"].module(), 1025)
