"""From a model of ``transformers`` to a generator."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from jax.typing import DTypeLike

from jaxnative._core.errors import entry_point
from jaxnative.export._convert import from_torch
from jaxnative.export._generate import calls, options, trial
from jaxnative.export._generate.generator import Generator, Traits, from_models
from jaxnative.export._generate.prompts import Inputs
from jaxnative.export._model import Model
from jaxnative.interop import to_torch

if TYPE_CHECKING:
    import torch

_USUAL_MAX_LENGTH = 2048


@entry_point
def generator(
    module: torch.nn.Module,
    max_length: int | None = None,
    *,
    example: Mapping[str, Any] | None = None,
    share: Model | None = None,
    autocast: DTypeLike | None = None,
    allow: str | Iterable[str] = (),
) -> Generator:
    """Converts a decoder or an encoder-decoder of ``transformers``, in eval mode, to generate.

    Args:
        max_length: The most tokens in a sequence, with its prompt. By default 2,048, or as many as
            the model has positions for.
        example: Inputs for ``module.generate``, with at least two rows. It is needed only for
            inputs other than text, Whisper's features and an encoder's images.
        share: With ``autocast`` and ``allow``, as for ``from_torch``.

    >>> import transformers
    >>> config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, eos_token_id=None)
    >>> generator = export.generator(transformers.GPT2LMHeadModel(config), max_length=64)
    >>> generator.generate(jnp.array([[464, 3290]]), max_new_tokens=5).shape
    (1, 7)
    """
    model: Any = module
    if not (hasattr(model, "can_generate") and model.can_generate()):
        kind = type(model).__name__
        raise TypeError(f"module must be a model of transformers that can generate, got a {kind}")
    config = model.config.get_text_config(decoder=True)
    max_length = _checked_max_length(config, max_length)
    example = trial.default_example(model) if example is None else to_torch(dict(example))
    # A step has a cache for each layer, so its layers cannot be scanned.
    scanned = share if isinstance(share, Model) and share._program.scanned else None
    if scanned is not None:
        share = _unscanned(scanned)
    with _in_eval_mode(module):
        first, later = trial.checked_examples(model, example, max_length)
        shared: dict[str, Any] = {"autocast": autocast, "allow": allow}
        prefill = from_torch(types.MethodType(calls.prefill, module), first, share=share, **shared)
        later = _as_prefilled(later, prefill)
        step = from_torch(types.MethodType(calls.step, module), later, share=prefill, **shared)
    for name in (*prefill.written, *step.written):
        # Within the limit on max_length, scaled rotary embeddings write what they had before.
        is_rotary = hasattr(module.get_submodule(name.rpartition(".")[0]), "rope_type")
        if not (is_rotary and _positions_of(config)):
            raise ValueError(f"the model writes to {name} in each call, beside its cache")
    defaults = options.defaults_of(model.generation_config)
    vocabulary = prefill._program.graph.outputs[0].tensor.shape[1]
    inputs = _inputs_of(model, tuple(first[-1]))
    owner = scanned or prefill
    traits = Traits(type(module).__name__, owner._program, inputs, defaults, vocabulary, max_length)
    return from_models(prefill, step, owner, traits)


def _unscanned(model: Model) -> Model:
    program = model._program
    while program.scanned and program.derivation:
        program = program.derivation[0]
    return Model(model.unstack(model.params), model.unstack(model.buffers), program)


def _positions_of(config: Any, *names: str) -> int | None:
    """How many positions a model has embeddings for.

    Rotary ones go on for ever, unless their frequencies change at some length, which would leave
    the keys in the cache with the old ones.
    """
    if rope := getattr(config, "rope_parameters", None):
        if rope.get("rope_type") == "longrope":
            return int(rope["original_max_position_embeddings"])
        return config.max_position_embeddings if rope.get("rope_type") == "dynamic" else None
    limits = (getattr(config, name, None) for name in (*names, "max_position_embeddings"))
    return next((limit for limit in limits if limit and limit > 0), None)


def _checked_max_length(config: Any, max_length: int | None) -> int:
    limit = _positions_of(config, "max_target_positions", "max_seq_len")
    if max_length is None:
        return min(limit or _USUAL_MAX_LENGTH, _USUAL_MAX_LENGTH)
    if not isinstance(max_length, int) or max_length < 2:
        raise ValueError(f"max_length must be an int of at least 2, got {max_length!r}")
    if limit is not None and max_length > limit:
        raise ValueError(
            f"max_length must be at most the model's {limit} positions, got {max_length}"
        )
    return max_length


@contextlib.contextmanager
def _in_eval_mode(module: torch.nn.Module) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    try:
        module.eval()
        yield
    finally:
        for each, mode in modes.items():
            each.training = mode


def _as_prefilled(arguments: tuple[Any, ...], prefill: Model) -> tuple[Any, ...]:
    """A step's arguments, with the cache in the dtypes that ``prefill`` gives under autocast."""
    import torch
    from torch.utils._pytree import tree_map

    recorded = iter(prefill._program.graph.outputs[1:])

    def cast(x: torch.Tensor | None) -> torch.Tensor | None:
        value = next(recorded)
        return None if x is None else x.to(getattr(torch, value.tensor.dtype.name))

    return (*arguments[:-2], *tree_map(cast, arguments[-2:]))


def _inputs_of(model: Any, context: tuple[str, ...]) -> Inputs:
    config, generation = model.config, model.generation_config
    encoder = getattr(config, "encoder", config)
    return Inputs(
        main=model.main_input_name,
        context=context,
        is_encoder_decoder=config.is_encoder_decoder,
        encoder_length=_positions_of(encoder, "max_encoder_position_embeddings"),
        # These two models have other tokens in the place of a start token.
        adds_start=not any(name in encoder.model_type for name in ("whisper", "donut")),
        needs_prompt=any(
            getattr(generation, x, None) for x in ("lang_to_id", "forced_decoder_ids")
        ),
    )
