"""Trains a small character-level GPT with jaxnative's fused AdamW."""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

from examples.gpt.corpus import Corpus, InputError, language_reference, read_text
from examples.gpt.plot import plot_losses
from examples.gpt.training import Run, Trainer


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.gpt", description=__doc__)
    add = parser.add_argument
    add("--text", type=Path, metavar="FILE", help="default: Python's language reference")
    add("--encoding", help="of the text, such as cp1252; default: a guess")
    add("--steps", type=int, default=1000, help="default: %(default)s")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add(
        "--plot",
        type=Path,
        default=Path("out/loss.png"),
        metavar="FILE",
        help="default: %(default)s",
    )
    add("--checkpoint", type=Path, metavar="DIR", help="save here, and resume from what is here")
    add("--shard", action="store_true", help="split batch, parameters and state over all devices")
    add = parser.add_argument_group("several processes, which implies --shard").add_argument
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    add("--processes", type=int, metavar="N")
    add("--process-id", type=int, metavar="I")
    options = parser.parse_args(arguments)
    if options.steps < 1 or options.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    cluster = (options.coordinator, options.processes, options.process_id)
    if cluster.count(None) not in (0, 3):
        parser.error("--coordinator, --processes and --process-id go together")
    return options


def train(trainer: Trainer, checkpoint: Path | None) -> Run:
    run, save = trainer.start(), None
    with contextlib.ExitStack() as stack:
        if checkpoint:
            from examples.gpt.checkpoints import resumable  # Orbax is slow to import.

            settings = {"steps": trainer.steps, "seed": trainer.seed, "text": trainer.corpus.digest}
            run, save = stack.enter_context(resumable(checkpoint, settings, run))
        done, is_silent = int(run.state.count), jax.process_index() > 0
        if done and not is_silent:
            print(f"Resuming after step {done}.")
        bar = stack.enter_context(
            tqdm(total=trainer.steps, initial=done, unit="step", disable=is_silent)
        )
        for count, run in enumerate(trainer.train(run), start=done + 1):  # noqa: B020
            bar.update()
            if trainer.reports_at(count):
                bar.set_postfix(held_out=f"{np.asarray(run.held_out_losses)[count - 1]:.3f}")
                if save:
                    save(run)
    return run


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(arguments)
    text = read_text(options.text, options.encoding) if options.text else language_reference()
    corpus = Corpus.of(text)
    if options.coordinator:
        jax.distributed.initialize(options.coordinator, options.processes, options.process_id)
    devices = jax.devices() if options.shard or options.coordinator else jax.devices()[:1]
    trainer = Trainer(corpus, options.steps, options.seed, devices)
    if jax.process_index() == 0:
        characters = len(corpus.train) + len(corpus.held_out)
        print(
            f"{characters:,} characters, {len(corpus.alphabet)} distinct, "
            f"on {len(devices)} {devices[0].device_kind} device(s)."
        )

    run = train(trainer, options.checkpoint)
    sample = trainer.sample(run, length=400)
    if jax.process_index() == 0:
        loss, bigram_loss = np.asarray(run.held_out_losses)[-1], corpus.bigram_loss()
        print(f"\n{sample}\n\nHeld-out loss {loss:.4f}; a bigram model's is {bigram_loss:.4f}.")
        plot_losses(
            run.train_losses,
            run.held_out_losses,
            options.plot,
            title="Character-level GPT",
            unit="character",
            baseline=("bigram model", bigram_loss),
        )
        print(f"Saved the loss plot as {options.plot}.")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
