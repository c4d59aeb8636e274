"""The chat example, on a tiny model."""

import io

import pytest
import tokenizers
import torch
import transformers

from examples import chat
from examples.gpt.corpus import InputError
from tests.export.generate.models import MODELS, lively
from tests.export.zoo import VOCABULARY

TEMPLATE = "{% for each in messages %}w3 {{ each.content }} {% endfor %}w4"


def test_streams_the_answers_of_generate_and_forgets_old_turns(tmp_path, monkeypatch, capsys):
    words = tokenizers.models.WordLevel({f"w{index}": index for index in range(VOCABULARY)}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    module = lively(MODELS["gpt2"])
    module.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    options = [f"--model={tmp_path}", "--max-length=16", "--max-new-tokens=4", "--temperature=0"]
    with pytest.raises(InputError, match="has no chat template"):
        chat.main(options)

    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"w10 w11\nw12\n{'w9 ' * 11}\nw13 w14 w15 w16\n"))
    chat.main(options)

    def answer(*prompt):
        return module.generate(torch.tensor([prompt]), max_new_tokens=4)[0, len(prompt) :].tolist()

    first = answer(3, 10, 11, 4)
    answers = first, answer(3, 10, 11, 3, *first, 3, 12, 4), answer(3, 13, 14, 15, 16, 4)
    expected = [tokenizer.decode(each) for each in answers]
    expected.insert(2, "That message is too long for --max-length.")
    assert [x.strip() for x in capsys.readouterr().out.split("> ")[1:-1]] == expected
