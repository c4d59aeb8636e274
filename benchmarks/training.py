"""What scan, remat and the chunked loss do to the training step of a converted Llama."""

import argparse
import statistics
from collections.abc import Callable
from typing import Any

import jax
import torch
import transformers

from benchmarks import tables
from benchmarks.conversion import timed
from jaxnative import export, interop, ops

LAYERS = "model.layers"
FORMS: dict[str, Callable[[export.Model], export.Model]] = {
    "unrolled": lambda model: model,
    "scan": lambda model: model.scan(LAYERS),
    "scan and remat": lambda model: model.scan(LAYERS).remat(f"{LAYERS}.*"),
}


def llama(layers: int, width: int, vocabulary: int) -> torch.nn.Module:
    sizes: dict[str, Any] = {"hidden_size": width, "intermediate_size": 3 * width}
    config = transformers.LlamaConfig(
        num_hidden_layers=layers, num_attention_heads=4, vocab_size=vocabulary, **sizes
    )
    module: Any = transformers.LlamaForCausalLM(config)
    return module.train()  # type: ignore[no-any-return]


def converted(module: torch.nn.Module, ids: torch.Tensor) -> export.Model:
    return export.from_torch(module, (ids,), {"labels": ids.clone(), "use_cache": False})


def own_loss(outputs: Any, ids: jax.Array) -> Any:
    return outputs["loss"]


def loss_from_logits(outputs: Any, ids: jax.Array) -> Any:
    logits = outputs["logits"][:, :-1]
    return ops.cross_entropy(logits.reshape(-1, logits.shape[-1]), ids[:, 1:].ravel())


class Step:
    """The gradient of a model's loss, compiled and run once, with the seconds that each took."""

    def __init__(self, model: export.Model, ids: torch.Tensor, loss: Any = own_loss) -> None:
        def total(params: Any, buffers: Any, ids: jax.Array) -> Any:
            return loss(model.apply(params, buffers, ids, labels=ids)[0], ids)

        self.args = model.params, model.buffers, interop.from_torch(ids)
        jax.clear_caches()
        lowered, self.tracing = timed(jax.jit(jax.value_and_grad(total)).lower, *self.args)
        self.compiled, self.compiling = timed(lowered.compile)
        self.first = self.seconds()

    def seconds(self) -> float:
        return timed(self.compiled, *self.args)[1]

    def scratch(self) -> str:
        return f"{self.compiled.memory_analysis().temp_size_in_bytes / 1e6:.0f}"  # type: ignore[union-attr]


def milliseconds(steps: list[Step], turns: int) -> list[str]:
    """The median of each. They take turns, so that a busy spell slows all alike."""
    times = zip(*([step.seconds() for step in steps] for _ in range(turns)), strict=True)
    return [f"{1e3 * statistics.median(each):.0f}" for each in times]


def by_depth(layers: int, width: int, turns: int) -> None:
    module, ids = llama(layers, width, 512), torch.randint(512, (4, 128))
    model, converting = timed(converted, module, ids)
    forms = [timed(form, model) for form in FORMS.values()]
    steps = [Step(each, ids) for each, _ in forms]
    for name, (_, forming), step, time in zip(
        FORMS, forms, steps, milliseconds(steps, turns), strict=True
    ):
        seconds = (converting + forming, step.tracing, step.compiling)
        cells = [f"{each:.2f}" for each in (*seconds, sum(seconds) + step.first)]
        print(tables.line(f"{layers} layers, {name}", *cells, time, step.scratch()))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--layers", type=int, nargs="+", default=[4, 48])
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--vocabulary", type=int, default=50_000, help="for the loss's table")
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args(argv)
    torch.manual_seed(0)
    ids = torch.randint(options.vocabulary, (4, 512))
    model = converted(llama(1, options.width, options.vocabulary), ids)
    losses = {"The model's own, in chunks": own_loss, "From its logits": loss_from_logits}
    steps = [Step(model, ids, loss) for loss in losses.values()]
    print(tables.header("Loss of 2,048 tokens", "Step (ms)", "Scratch (MB)"))
    for name, step, time in zip(losses, steps, milliseconds(steps, options.turns), strict=True):
        print(tables.line(name, time, step.scratch()))
    columns = ("Converting (s)", "Tracing (s)", "Compiling (s)", "Module to first step (s)")
    print("\n" + tables.header("Llama", *columns, "Step (ms)", "Scratch (MB)"))
    for layers in options.layers:
        by_depth(layers, options.width, options.turns)


if __name__ == "__main__":
    main()
