"""Fine-tunes a converted Llama, with its weights, its optimizer's state and each batch split over
all devices.

Needs torch and transformers. The default model is downloaded on first use (270 MB). To try it on
one CPU, set JAX_NUM_CPU_DEVICES=4.
"""

import argparse
import functools
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from tqdm import tqdm

from examples.fine_tune import Params, convert, load, loss_of, split
from examples.gpt.corpus import InputError, Tokens, language_reference, read_text, windows
from jaxnative import export, interop, optim

AXIS = "devices"


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.shard_llama", description=__doc__)
    add, default = parser.add_argument, "default: %(default)s"
    add("--model", default="HuggingFaceTB/SmolLM2-135M", help=f"a hub name or a folder; {default}")
    add("--text", type=Path, metavar="FILE", help="default: Python's language reference")
    add("--steps", type=int, default=50, help=default)
    add("--batch", type=int, default=1, help=f"sequences on each device; {default}")
    add("--length", type=int, default=128, help=f"of a sequence, in tokens; {default}")
    add("--lr", type=float, default=1e-4, help=default)
    add("--bfloat16", action="store_true", help="compute in bfloat16, as fused attention needs")
    add("--save", type=Path, metavar="DIR", help="a folder for from_pretrained to read")
    options = parser.parse_args(arguments)
    for name, least in {"steps": 1, "batch": 1, "length": 2, "lr": 0}.items():
        if not getattr(options, name) >= least:
            parser.error(f"--{name} must be at least {least}, got {getattr(options, name)}")
    if options.save and options.save.is_file():
        parser.error(f"--save must be a folder, got the file {options.save}")
    return options


def sharded(weight: Array) -> Array:
    """Split along its first size that the devices divide, or else copied to each."""
    fits = [size % jax.device_count() == 0 for size in weight.shape]
    spec = jax.P(*[None] * fits.index(True), AXIS) if any(fits) else jax.P()
    placed: Array = jax.device_put(weight, spec)
    return placed


def share_of_one_device(tree: Any) -> float:
    arrays = jax.tree.leaves(tree)
    held = sum(x.addressable_shards[0].data.nbytes for x in arrays)
    return float(held / sum(x.nbytes for x in arrays))


def fine_tune(
    model: export.Model, train: Tokens, held_out: Tokens, options: argparse.Namespace
) -> Params:
    """Call it with a mesh set. The gradients and the moments are sharded as the weights are."""
    optimizer = optim.AdamW(lr=lambda count: options.lr * (1 - count / options.steps))
    dtype = jnp.bfloat16 if options.bfloat16 else jnp.float32

    def loss(params: Params, ids: Array) -> Array:
        return loss_of(jax.tree.map(lambda weight: weight.astype(dtype), params), model, ids)

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params: Params, state: Any, ids: Array) -> tuple[Params, Any, Array]:
        value, grads = jax.value_and_grad(loss)(params, ids)
        return *optimizer.step(params, optim.clip_grad_norm(grads, 1.0)[0], state), value

    def batch(tokens: Tokens, index: int) -> Any:
        rows = windows(tokens, options.batch * jax.device_count(), options.length, (index,))
        return jax.device_put(rows, jax.P(AXIS))

    params: Params = jax.tree.map(sharded, model.params)
    state = optimizer.init(params)
    evaluate = functools.partial(jax.jit(loss), ids=batch(held_out, 0))
    before = float(evaluate(params))
    for index in tqdm(range(options.steps), unit="step"):
        params, state, value = step(params, state, batch(train, index))
        if not math.isfinite(value):
            raise InputError(f"the loss is {value} at step {index + 1}; lower --lr")
    print(f"Held-out loss {float(evaluate(params)):.4f}; before fine-tuning it was {before:.4f}.")
    share = share_of_one_device((params, state))
    print(f"Each of {jax.device_count()} devices holds {share:.0%} of the weights and moments.")
    return params


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(arguments)
    text = read_text(options.text, None) if options.text else language_reference()
    module, tokenizer = load(options.model)
    tokens = split(tokenizer(text, verbose=False).input_ids, options.length)
    model = convert(module.eval(), options.length)  # A Llama has no dropout.
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), (AXIS,))):
        params = fine_tune(model, *tokens, options)
    if options.save:
        module.load_state_dict(interop.to_torch(model.state_dict(params)))
        module.save_pretrained(options.save)
        tokenizer.save_pretrained(options.save)
        print(f"Saved the model in {options.save}.")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
