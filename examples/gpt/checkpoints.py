"""Saves a run with Orbax, and picks it up again."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from tqdm import tqdm

from examples.gpt.corpus import InputError
from examples.gpt.training import Run

_ITEM = "default"


def _note(message: str) -> None:
    if jax.process_index() == 0:
        tqdm.write(message, sys.stderr)


def _is_checkpoint(path: Path) -> bool:
    return (path / _ITEM).is_dir() or (path / "_CHECKPOINT_METADATA").is_file()


def _restore(checkpointer: Any, path: Path, settings: dict[str, Any], like: Run) -> Run | None:
    """None if the checkpoint is damaged."""
    try:
        saved = checkpointer.metadata(path).custom_metadata
        changed = [name for name, value in settings.items() if saved[name] != value]
        if not changed:
            arguments = ocp.args.Composite(**{_ITEM: ocp.args.StandardRestore(like)})
            run: Run = checkpointer.restore(path, args=arguments)[_ITEM]
            return run
    except Exception as error:  # Orbax raises even this bare class for a file that is cut short.
        _note(f"{path} is damaged, and is passed over ({type(error).__name__}).")
        return None
    name = changed[0]
    raise InputError(
        f"{path.parent} holds a run whose {name} is {saved[name]}, not {settings[name]}; "
        "repeat that run's options or choose another folder"
    )


@contextlib.contextmanager
def resumable(
    folder: Path, settings: dict[str, Any], run: Run
) -> Iterator[tuple[Run, Callable[[Run], None]]]:
    """Yields the last whole run in ``folder``, or else ``run``, and a function that saves one.

    Orbax commits a checkpoint by renaming it, so a kill during a save leaves the one before. Its
    ``CheckpointManager`` would take any numbered folder for a checkpoint, and delete it in time.
    """
    folder = folder.resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        numbered = [path for path in folder.iterdir() if path.name.isdecimal()]
    except OSError as error:
        raise InputError(f"cannot keep checkpoints in {folder}: {error.strerror}") from None
    kept = sorted(filter(_is_checkpoint, numbered), key=lambda path: -int(path.name))
    strays = set(numbered) - set(kept)
    for stray in sorted(strays):
        _note(f"{stray} is not a checkpoint, and is left alone.")

    with ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
        while kept:
            if restored := _restore(checkpointer, kept[0], settings, run):
                run = restored
                break
            del kept[0]
            if not kept:
                raise InputError(f"{folder} holds no whole checkpoint; choose another folder")

        def save(run: Run) -> None:
            path = folder / str(int(run.state.count))
            checkpointer.wait_until_finished()
            if path in strays:
                return _note(f"{path} is in the way, so this step is not saved.")
            if jax.process_index() == 0:
                for old in kept[1:]:
                    shutil.rmtree(old)
            kept[:] = [path, *kept[:1]]
            arguments = ocp.args.Composite(**{_ITEM: ocp.args.StandardSave(run)})
            checkpointer.save(path, args=arguments, force=True, custom_metadata=settings)

        yield run, save
