"""The examples that convert a PyTorch model, on tiny ones."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from PIL import Image

from examples import fine_tune
from examples.classify import __main__ as classify
from examples.classify import save
from examples.edit_source import save as print_model
from examples.gpt.corpus import InputError, windows
from tests.export.zoo import VOCABULARY, ZOO

WORDS = [f"w{index}" for index in range(VOCABULARY)]


@pytest.fixture
def language_model(tmp_path):
    """The options for a tiny GPT-2, and for a text of ten words in a circle."""
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(WORDS)}, "w0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    ZOO["gpt2"].module().save_pretrained(tmp_path)
    (tmp_path / "text.txt").write_text(" ".join(WORDS[10:20] * 60))
    paths = {"model": "", "text": "text.txt", "plot": "loss.png", "save": "tuned"}
    return [f"--{option}={tmp_path / name}" for option, name in paths.items()]


def test_pytorch_gets_what_was_learned_in_jax(language_model, tmp_path, capsys):
    fine_tune.main([*language_model, "--length=8", "--steps=150", "--lr=0.03", "--prompt=w13 w14"])
    printed = capsys.readouterr().out
    after, before = map(float, re.search(r"loss (\S+); .* was (\S+)\.", printed).groups())
    assert after < before / 10
    assert "\nw13 w14 w15 w16" in printed
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")

    unseen = torch.tensor(windows(np.tile(np.arange(10, 20), 6), fine_tune.HELD_OUT_BATCH, 8, (0,)))
    tuned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    assert tuned(unseen, labels=unseen).loss.item() == pytest.approx(after, abs=1e-4)


def test_fine_tuning_refuses_what_does_not_fit(language_model, tmp_path):
    with pytest.raises(InputError, match="at most 16 for this model, got 17"):
        fine_tune.main([*language_model, "--length=17"])
    with pytest.raises(InputError, match="has 9 tokens; --length 5 needs 10"):
        fine_tune.split(range(9), 5)
    (tmp_path / "blank").mkdir()
    with pytest.raises(InputError, match="cannot load"):
        fine_tune.main([f"--model={tmp_path / 'blank'}"])


def test_a_printed_model_is_edited_and_trained_without_torch(language_model, tmp_path):
    folder = f"--folder={tmp_path / 'printed'}"
    print_model.main([f"--model={tmp_path}", folder])
    program = f"""
import runpy, sys
sys.modules["torch"] = sys.modules["transformers"] = None
sys.argv[1:] = [{folder!r}, "--steps=20", "--length=8", "--lr=0.05"]
runpy.run_module("examples.edit_source", run_name="__main__")
"""
    root = Path(__file__).parents[2]
    printed = subprocess.run(
        [sys.executable, "-c", program], cwd=root, check=True, capture_output=True, text=True
    ).stdout
    assert '+    hidden_states = adapter(p["adapter"], hidden_states)' in printed
    after, before = map(float, re.search(r"loss (\S+); .* was (\S+)\.", printed).groups())
    assert after < before - 0.5


def test_classifies_with_a_saved_file(tmp_path, capsys):
    module, image, file = ZOO["resnet"].module(), tmp_path / "a.png", tmp_path / "new/model.pt2"
    module.save_pretrained(tmp_path)
    settings = {"image_mean": [0.1, 0.5, 0.9], "image_std": [0.2, 0.3, 0.4]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    Image.new("RGBA", (300, 100), (255, 0, 51)).save(image)

    def refusal(*argv):
        with pytest.raises(SystemExit):
            classify.main([*map(str, argv), f"--file={file}"])
        return capsys.readouterr().err

    assert "python -m examples.classify.save" in refusal(image)
    save.main([f"--model={tmp_path}", f"--file={file}"])
    assert "cannot identify image file" in refusal(tmp_path / "config.json")
    classify.main([str(image), f"--file={file}"])

    pixels = torch.tensor([0.9 / 0.2, -0.5 / 0.3, -0.7 / 0.4]).reshape(1, 3, 1, 1)
    best, index = module(pixels.expand(1, 3, 224, 224)).logits.softmax(1)[0].max(0)
    assert capsys.readouterr().out.splitlines()[1].split() == [f"{best:.1%}", f"LABEL_{index}"]
