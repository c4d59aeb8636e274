"""The LoRA example, on tiny models."""

import copy
import re

import jax
import numpy as np
import peft
import pytest
import tokenizers
import torch
import transformers

from examples import lora
from examples.gpt.corpus import InputError
from jaxnative import interop, optim
from tests.export.zoo import VOCABULARY, ZOO

WORDS = [f"w{index}" for index in range(VOCABULARY)]
TEXT = "\n\n".join(" ".join(WORDS[10 : 12 + index % 9]) for index in range(100))


@pytest.fixture(scope="module")
def tokenizer():
    words = tokenizers.models.WordLevel({word: index for index, word in enumerate(WORDS)}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def tensors(batch):
    return {name: torch.tensor(x, dtype=torch.int64) for name, x in batch.items()}


def llama(width):
    """It has no dropout."""
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "vocab_size": 256}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=4)
    return transformers.LlamaForCausalLM(config)


def test_the_losses_follow_pytorchs(tokenizer, tmp_path):
    options = lora.read_options(
        ["--steps=20", "--length=8", "--lr=0.01", "--rank=2", f"--plot={tmp_path / 'loss.png'}"]
    )
    train, held_out = lora.paragraphs(TEXT, tokenizer, 8)
    module = lora.with_adapters(llama(16), options)
    twin, expected = copy.deepcopy(module), []
    optimizer = torch.optim.AdamW(twin.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda count: 1 - count / 20)
    for index in range(20):
        batch = tensors(lora.padded_batch(train, 4, 8, (0, index)))
        assert not batch["attention_mask"].all()
        optimizer.zero_grad()
        expected.append(twin(**batch).loss)
        expected[-1].backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
    _, losses = lora.train_adapters(module, train, held_out, options)
    np.testing.assert_allclose(losses, [x.item() for x in expected], rtol=1e-5)


def test_peft_loads_what_was_learned_in_jax(tokenizer, tmp_path, capsys, monkeypatch):
    ZOO["gpt2"].module().save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "text.txt").write_text(TEXT)
    learned, to_torch = {}, interop.to_torch
    monkeypatch.setattr(interop, "to_torch", lambda tree: learned.update(tree) or to_torch(tree))
    paths = {"model": "", "text": "text.txt", "plot": "loss.png", "save": "adapters"}
    lora.main([*(f"--{x}={tmp_path / y}" for x, y in paths.items()), "--length=8", "--lr=0.03"])
    printed = capsys.readouterr().out
    after, before = map(float, re.search(r"loss (\S+); .* was (\S+)\.", printed).groups())
    assert after < before - 0.1
    assert "Generated:\nw10 w11" in printed
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")

    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    loaded = peft.PeftModel.from_pretrained(base, tmp_path / "adapters")
    batch = lora.padded_batch(lora.paragraphs(TEXT, tokenizer, 8)[1], lora.HELD_OUT_BATCH, 8, (0,))
    expected, model = loaded(**tensors(batch)), lora.convert(loaded, 8)
    assert expected.loss.item() == pytest.approx(after, abs=1e-4)
    outputs, _ = model.apply(learned, model.buffers, **batch)
    np.testing.assert_allclose(outputs["logits"], expected.logits.detach(), atol=1e-5)


@pytest.mark.optimised
def test_the_step_copies_no_frozen_weight():
    module = lora.with_adapters(llama(256), lora.read_options(["--rank=1"]))
    model, opt = lora.with_remat(lora.convert(module, 2), module), optim.AdamW()
    arguments = model.params, opt.init(model.params), model.buffers
    batch = lora.padded_batch([[1, 2]], 2, 2, (0,))
    compiled = lora.make_step(model, opt).lower(*arguments, batch, jax.random.key(0)).compile()
    memory, matrices = (
        compiled.memory_analysis(),
        [x for x in model.buffers.values() if x.ndim == 2],
    )
    assert memory.argument_size_in_bytes > sum(x.nbytes for x in matrices)
    assert memory.output_size_in_bytes < min(x.nbytes for x in matrices)
    assert memory.temp_size_in_bytes < min(x.nbytes for x in matrices)


def test_a_text_too_short_to_split_is_refused(tokenizer):
    with pytest.raises(InputError, match="at least 2 rows of --length 8, got 1"):
        lora.paragraphs("w1 w2 w3\n\nw4", tokenizer, 8)
