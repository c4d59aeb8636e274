"""The examples that train, run as a user runs them."""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from examples import resume_from_pytorch
from examples.gpt.corpus import Corpus, InputError, language_reference, read_text

ROOT = Path(__file__).parents[2]
TEXT = "Déjà vu: the café on the corner serves crème brûlée to a naïve señor.\n" * 40
PATIENCE_SECONDS = 600


@pytest.fixture
def demo(tmp_path):
    """Starts the demo. Whatever is still running at the end is killed."""
    processes = []

    def start(*options, devices=1):
        command = [sys.executable, "-m", "examples.gpt", "--plot", tmp_path / "loss.png", *options]
        # The runs share their compiled programs.
        env = os.environ | {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "programs"),
        }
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


def test_a_killed_run_resumes_to_the_same_bits_and_beats_a_bigram_model(demo, tmp_path):
    def start(folder):
        return demo("--steps", 120, "--checkpoint", tmp_path / folder)

    unbroken = output_of(start("unbroken"))
    loss, bigram_loss = losses_in(unbroken)
    assert loss < bigram_loss
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")

    victim, deadline = start("killed"), time.monotonic() + PATIENCE_SECONDS
    while not any(path.name.isdigit() for path in (tmp_path / "killed").glob("*")):
        assert victim.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.05)
    victim.kill()
    victim.wait()
    assert 0 < int(re.search(r"Resuming after step (\d+)", output_of(start("killed")))[1]) < 120

    with ocp.StandardCheckpointer() as checkpointer:
        ends = [
            checkpointer.restore(tmp_path / run / "120/default") for run in ("unbroken", "killed")
        ]
    jax.tree.map(np.testing.assert_array_equal, *ends)

    refusal = demo("--steps", 121, "--checkpoint", tmp_path / "killed").communicate()[1]
    assert "holds a run whose steps is 120, not 121" in refusal


def test_two_processes_of_two_devices_reach_the_loss_of_one(demo, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = ["--steps", 10, "--checkpoint", tmp_path / "run", "--coordinator", address]
    pair = [demo(*options, "--processes", 2, "--process-id", i, devices=2) for i in range(2)]
    first, _ = map(output_of, pair)
    assert "on 4 cpu device(s)" in first
    assert losses_in(first) == pytest.approx(losses_in(output_of(demo("--steps", 10))), abs=2e-4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_unicode_encodings_and_line_ends_give_the_same_text(tmp_path, encoding, newline):
    (path := tmp_path / "text").write_text(TEXT, encoding, newline=newline)
    assert read_text(path) == TEXT


def test_a_legacy_encoding_gives_the_same_training_data(tmp_path):
    (path := tmp_path / "text").write_text(TEXT, "cp1252")
    loss = Corpus.of(read_text(path)).bigram_loss()
    assert loss == pytest.approx(Corpus.of(TEXT).bigram_loss())


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read .*: No such file"),
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"Too short.", "has 10 characters; training needs 2000"),
        (np.random.default_rng(0).bytes(5000), "is not a text file"),
    ],
    ids=["missing", "empty", "blank", "short", "binary"],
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
