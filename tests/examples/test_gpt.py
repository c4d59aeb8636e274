"""The examples that train, run as a user runs them."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
import tracemalloc
import unicodedata
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

from examples import resume_from_pytorch
from examples.gpt.__main__ import main, train
from examples.gpt.corpus import Corpus, InputError, language_reference, read_text
from examples.gpt.training import Trainer

ROOT = Path(__file__).parents[2]
TEXT = "Déjà vu: the café on the corner serves crème brûlée to a naïve señor.\n" * 40
PATIENCE_SECONDS = 600
STEPS = 4


@pytest.fixture
def demo(tmp_path):
    """Starts the demo. Whatever is still running at the end is killed."""
    processes = []

    def start(*options, devices=1):
        command = [sys.executable, "-m", "examples.gpt", "--plot", tmp_path / "loss.png", *options]
        env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(list(map(str, command)), cwd=ROOT, env=env, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def output_of(process):
    output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == 0, errors
    return output


def losses_in(output):
    return tuple(map(float, re.search(r"Held-out loss (\S+); .* is (\S+)\.", output).groups()))


@pytest.fixture(scope="module")
def trainer():
    """A short run in this process, which compiles once for all the tests."""
    return Trainer(Corpus.of(language_reference()), STEPS, 0, jax.devices()[:1])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("unbroken")


@pytest.fixture(scope="module")
def unbroken(trainer, saved):
    return train(trainer, saved)


def assert_same_bits(run, other):
    chex.assert_trees_all_equal(run, other, strict=True)


@pytest.mark.optimised
def test_the_demo_beats_a_bigram_model(tmp_path, capsys):
    main(["--steps", "120", "--plot", str(tmp_path / "loss.png")])
    loss, bigram_loss = losses_in(capsys.readouterr().out)
    assert loss < bigram_loss
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_a_killed_run_resumes_to_the_same_bits(demo, trainer, unbroken, tmp_path, capsys):
    # With this in its way the run cannot save its last step, however late the kill comes.
    (obstacle := tmp_path / "run" / str(STEPS)).mkdir(parents=True)
    folder, deadline = obstacle.parent, time.monotonic() + PATIENCE_SECONDS
    victim = demo("--steps", STEPS, "--checkpoint", folder)
    while sum(path.name.isdigit() for path in folder.iterdir()) < 2:
        assert victim.poll() is None, victim.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.05)
    victim.kill()
    victim.wait()
    obstacle.rmdir()
    assert_same_bits(train(trainer, folder), unbroken)
    assert 0 < int(re.search(r"Resuming after step (\d+)", capsys.readouterr().out)[1]) < STEPS
    assert sorted(path.name for path in folder.iterdir()) == [str(STEPS - 1), str(STEPS)]


def test_another_runs_checkpoint_is_refused(trainer, unbroken, saved, monkeypatch):
    monkeypatch.setattr(trainer, "steps", STEPS + 1)
    with pytest.raises(InputError, match=f"holds a run whose steps is {STEPS}, not {STEPS + 1}"):
        train(trainer, saved)


def truncate(files):
    for file in filter(Path.is_file, files):
        os.truncate(file, file.stat().st_size // 2)


@pytest.mark.parametrize("files", ["**/d/*", "_CHECKPOINT_METADATA"], ids=["arrays", "metadata"])
def test_a_damaged_checkpoint_and_a_stray_folder_are_passed_over(
    files, trainer, unbroken, saved, tmp_path, capsys
):
    folder = shutil.copytree(saved, tmp_path / "run")
    (folder / "2024").mkdir()
    truncate((folder / str(STEPS)).glob(files))
    assert_same_bits(train(trainer, folder), unbroken)
    output, errors = capsys.readouterr()
    assert f"Resuming after step {STEPS - 1}" in output
    assert f"{STEPS} is damaged" in errors
    assert "2024 is not a checkpoint" in errors
    assert sorted(int(path.name) for path in folder.iterdir()) == [STEPS - 1, STEPS, 2024]

    train(trainer, folder)
    assert f"Resuming after step {STEPS}" in capsys.readouterr().out
    truncate(folder.glob(f"*/{files}"))
    with pytest.raises(InputError, match="holds no whole checkpoint"):
        train(trainer, folder)


@pytest.mark.usefixtures("only_if_exhaustive")
def test_two_processes_of_two_devices_reach_the_loss_of_one(demo, unbroken, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = ["--steps", STEPS, "--checkpoint", tmp_path / "run", "--coordinator", address]
    pair = [demo(*options, "--processes", 2, "--process-id", i, devices=2) for i in range(2)]
    first, _ = map(output_of, pair)
    assert "on 4 cpu device(s)" in first
    assert losses_in(first)[0] == pytest.approx(float(unbroken.held_out_losses[-1]), abs=2e-4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_unicode_encodings_and_line_ends_give_the_same_text(tmp_path, encoding, newline, capsys):
    (path := tmp_path / "text").write_text(TEXT, encoding, newline=newline)
    assert read_text(path) == read_text(path, encoding) == TEXT
    assert not capsys.readouterr().err


def test_accents_stored_apart_from_their_letters_give_the_same_text(tmp_path):
    (path := tmp_path / "text").write_text(unicodedata.normalize("NFD", TEXT), "utf-8")
    assert read_text(path) == TEXT


def test_a_legacy_encoding_gives_the_same_training_data(tmp_path):
    (path := tmp_path / "text").write_text(TEXT, "cp1252")
    loss = Corpus.of(read_text(path)).bigram_loss()
    assert loss == pytest.approx(Corpus.of(TEXT).bigram_loss())


def test_a_guessed_code_page_is_announced_and_can_be_overruled(tmp_path, capsys):
    text = "A coffee in São Paulo costs £3, or so the guide says.\n" * 40
    (path := tmp_path / "text").write_text(text, "cp1252")
    read_text(path)
    assert re.search(r"Reading .* as \w+\. .* --encoding", capsys.readouterr().err)
    assert read_text(path, "cp1252") == text
    with pytest.raises(InputError, match="'cp1522' is not the name of a text encoding"):
        main(["--text", str(path), "--encoding", "cp1522"])


def test_the_bigram_baseline_takes_memory_in_proportion_to_the_text():
    corpus = Corpus.of("".join(map(chr, range(0x4E00, 0x4E00 + 10_000))) * 2)
    tracemalloc.start()
    loss, peak = corpus.bigram_loss(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Each held-out pair was seen once, and its first character in no other.
    assert loss == pytest.approx(-np.log((1 + 1e-4) / 2))
    assert peak < 1e6


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read .*: No such file"),
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"Too short.", "has 10 characters; training needs 2000"),
        (np.random.default_rng(0).bytes(5000), "is not text in utf-8: invalid"),
        (
            "今天天气很好。".encode() * 400 + b"\xe4",
            "unexpected end of data at byte 8,400 of 8,401",
        ),
    ],
    ids=["missing", "empty", "blank", "short", "binary", "cut"],
)
def test_a_file_that_will_not_do_gets_a_clear_message(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "text").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "text")


def test_no_held_out_paragraph_is_trained_on():
    paragraphs = language_reference().split("\n\n")
    assert len(set(paragraphs)) == len(paragraphs) > 1000


def test_a_run_resumed_from_pytorch_keeps_its_losses(tmp_path):
    assert resume_from_pytorch.compare(tmp_path / "resume.png") < 1e-5
    assert (tmp_path / "resume.png").is_file()
