"""The sentence-ranking example, on the published model. The first run downloads it."""

import json

import numpy as np
import pytest
import torch

from examples import rank_sentences
from examples.rank_sentences import DEFAULT_MODEL, DEFAULT_SENTENCES, REQUIRED_FILES


@pytest.fixture(scope="module")
def folder():
    return rank_sentences.find_model(DEFAULT_MODEL)


def pytorch_embeddings(sentences):
    """As the model's card computes them."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    model = transformers.AutoModel.from_pretrained(DEFAULT_MODEL)
    batch = tokenizer(sentences, padding=True, truncation=True, max_length=256, return_tensors="pt")
    with torch.no_grad():
        outputs = model(**batch).last_hidden_state
    kept = batch["attention_mask"][:, :, None]
    return torch.nn.functional.normalize((outputs * kept).sum(1) / kept.sum(1)).numpy()


def test_embeddings_match_pytorch(folder, monkeypatch):
    monkeypatch.setattr(rank_sentences, "BATCH_SIZE", 2)
    too_long = " ".join(DEFAULT_SENTENCES * 6)
    sentences = [*DEFAULT_SENTENCES, "", too_long, "Crème brûlée, 東京 and 🙂"]
    actual = rank_sentences.embed(*rank_sentences.load(folder), sentences)
    np.testing.assert_allclose(actual, pytorch_embeddings(sentences), rtol=0, atol=1e-5)


def test_ranks_a_file_with_a_model_from_a_folder(folder, tmp_path, capsys):
    path = tmp_path / "sentences.txt"
    path.write_text("\r\n\r\n".join(DEFAULT_SENTENCES), encoding="utf-16")
    rank_sentences.main(["Baking bread", "--file", str(path), "--model", str(folder), "--top", "2"])
    _, best, _ = capsys.readouterr().out.splitlines()
    assert best.endswith("  Knead the dough until it is smooth, then let it rise.")


def refusal(capsys, *argv):
    with pytest.raises(SystemExit):
        rank_sentences.main(list(map(str, argv)))
    return capsys.readouterr().err


def test_refuses_bad_files(tmp_path, capsys):
    (tmp_path / "blank.txt").write_text("\n \n")
    assert "has no sentences" in refusal(capsys, "--file", tmp_path / "blank.txt")
    assert "absent.txt" in refusal(capsys, "--file", tmp_path / "absent.txt")
    assert "lacks config.json" in refusal(capsys, "--model", tmp_path)


def test_refuses_another_architecture(tmp_path, capsys):
    for name in REQUIRED_FILES:
        (tmp_path / name).write_text(json.dumps({"model_type": "mpnet"}))
    assert "model_type must be 'bert', got 'mpnet'" in refusal(capsys, "--model", tmp_path)
