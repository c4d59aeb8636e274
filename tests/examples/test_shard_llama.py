"""The sharded fine-tuning of a Llama, on four simulated devices."""

import re

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from examples import shard_llama
from examples.gpt.corpus import windows

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "vocab_size": 30}


def test_pytorch_gets_what_the_shards_learned(tmp_path, capsys):
    words = tokenizers.models.WordLevel({str(number): number for number in range(30)}, "0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, num_attention_heads=2, num_key_value_heads=1)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    tokens = np.tile(np.arange(10, 20), 80)
    (tmp_path / "text").write_text(" ".join(map(str, tokens)))

    paths = f"--model={tmp_path}", f"--text={tmp_path / 'text'}", f"--save={tmp_path / 'tuned'}"
    shard_llama.main([*paths, "--length=8", "--steps=60", "--lr=0.03"])
    printed = capsys.readouterr().out
    after, before = map(float, re.search(r"loss (\S+); .* was (\S+)\.", printed).groups())
    assert after < before / 10
    assert "Each of 4 devices holds 25% of" in printed

    unseen = torch.tensor(windows(tokens[-80:], 4, 8, (0,)))
    tuned = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "tuned")
    assert tuned(unseen, labels=unseen).loss.item() == pytest.approx(after, abs=1e-4)
