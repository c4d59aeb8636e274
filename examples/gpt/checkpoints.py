"""Saves a run with Orbax, and picks it up again."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from examples.gpt.corpus import InputError
from examples.gpt.training import Run


@contextlib.contextmanager
def resumable(
    folder: Path, settings: dict[str, Any], run: Run
) -> Iterator[tuple[Run, Callable[[Run], Any]]]:
    """Yields the latest run in ``folder``, or else ``run``, and a function that saves one.

    Orbax commits a checkpoint by renaming it, so a kill during a save leaves the one before.
    """
    options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot keep checkpoints in {folder}: {error.strerror}") from None

    with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
        if (latest := manager.latest_step()) is not None:
            saved = manager.metadata(latest).custom_metadata or {}
            for name, value in settings.items():
                if saved.get(name) != value:
                    raise InputError(
                        f"{folder} holds a run whose {name} is {saved.get(name)}, not {value}; "
                        "repeat that run's options or choose another folder"
                    )
            run = manager.restore(latest, args=ocp.args.StandardRestore(run))

        def save(run: Run) -> Any:
            arguments = ocp.args.StandardSave(run)
            return manager.save(int(run.state.count), args=arguments, custom_metadata=settings)

        yield run, save
