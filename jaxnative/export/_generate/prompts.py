"""Checks the inputs of ``generate``, and pads them to one of a few lengths."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.arguments import admit_traced
from jaxnative._core.value_checks import is_traced
from jaxnative._xla.host import to_host
from jaxnative._xla.meshes import rows_spec
from jaxnative.export._generate.decoder import resized
from jaxnative.export._generate.options import token_list

_SHORTEST = 16


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a model's ``generate`` takes.

    Attributes:
        main: The name of its first argument.
        context: The names of the inputs that only ``prefill`` reads, such as an encoder's.
        encoder_length: The most tokens that an encoder of text takes, if it has a limit.
        adds_start: Whether a decoder's prompt is given a start token if it has none.
        needs_prompt: Whether the model's own ``generate`` works out a prompt, as Whisper's does.
    """

    main: str
    context: tuple[str, ...]
    is_encoder_decoder: bool
    encoder_length: int | None
    adds_start: bool
    needs_prompt: bool

    @property
    def names(self) -> set[str]:
        prompt = "decoder_input_ids" if self.is_encoder_decoder else "input_ids"
        return {self.main, *self.context, "attention_mask", prompt}


class Prompts(NamedTuple):
    """The arguments of ``Decoder.prefill``."""

    ids: Any
    mask: Any
    length: int
    context: dict[str, Any]


def bucket(length: int, limit: int | None, shortest: int = _SHORTEST) -> int:
    """The power of two that ``length`` is padded to, so that few lengths are ever compiled."""
    rounded = max(1 << (length - 1).bit_length(), shortest)
    return rounded if limit is None else min(rounded, limit)


def read(
    inputs: Inputs, given: Mapping[str, Any], settings: Mapping[str, Any], max_length: int
) -> Prompts:
    """Refuses an empty prompt, and one that leaves no room for a token."""
    if missing := sorted({inputs.main, *inputs.context} - {"attention_mask", *given}):
        raise TypeError(f"the input {missing[0]} is missing")
    given = {name: _array(name, x) for name, x in given.items()}
    context = {name: given[name] for name in inputs.context if name in given}
    if "input_ids" in given:
        ids, mask = _text(given["input_ids"], given.get("attention_mask"), settings)
    if inputs.is_encoder_decoder:
        if "input_ids" in given:
            if ids.shape[1] > (inputs.encoder_length or ids.shape[1]):
                raise ValueError(
                    f"input_ids must have at most the encoder's {inputs.encoder_length} tokens, "
                    f"got {ids.shape[1]}"
                )
            ids, mask = _padded(ids, mask, inputs.encoder_length)
            context |= {"input_ids": ids, "attention_mask": _placed(mask.astype(np.int32), ids)}
        elif missing := sorted(set(inputs.context) - set(context)):
            raise TypeError(f"the input {missing[0]} is missing")
        ids = _decoder_prompt(inputs, given, settings)
        mask = ids == ids
    if (length := ids.shape[1]) >= max_length:
        raise ValueError(
            f"the prompt has {length} tokens, which leaves no room in the generator's "
            f"max_length of {max_length}"
        )
    like = given[inputs.main]
    ids, mask = (_placed(x, like) for x in _padded(ids, mask, max_length))
    return Prompts(ids, mask, length, {name: _placed(x, like) for name, x in context.items()})


def _array(name: str, value: Any) -> Any:
    if not isinstance(value, Array | np.ndarray | list | tuple):
        advice = "; convert it with interop.from_torch" * hasattr(value, "detach")
        raise TypeError(f"{name} must be an array, got a {type(value).__name__}{advice}")
    array = value if isinstance(value, Array) else np.asarray(value)
    if array.size == 0:
        raise ValueError(f"{name} must not be empty, got shape {array.shape}")
    return admit_traced(name, array)


def on_host(x: Any) -> Any:
    """As a NumPy array if it can be read, since on a device each new length would compile."""
    is_readable = isinstance(x, Array) and not is_traced(x) and x.is_fully_addressable
    return to_host(x) if is_readable else x


def _placed(x: Any, like: Any) -> Any:
    """``x`` with its rows sharded as those of ``like`` are, if it is on the host."""
    sharding = None if is_traced(like) else getattr(like, "sharding", None)
    if not isinstance(x, np.ndarray) or not isinstance(sharding, jax.NamedSharding):
        return x
    return jax.device_put(x, sharding.update(spec=rows_spec(sharding)))


def _ids(name: str, ids: Any) -> Any:
    if ids.ndim != 2 or ids.dtype.kind not in "iu":
        raise TypeError(
            f"{name} must be integers of shape [batch, length], got {ids.dtype}{list(ids.shape)}"
        )
    return on_host(ids).astype(jax.dtypes.canonicalize_dtype(np.int64))


def _text(ids: Any, mask: Any, settings: Mapping[str, Any]) -> tuple[Any, Any]:
    """Without a mask, the padding token is masked, unless it is also an end token."""
    ids = _ids("input_ids", ids)
    if mask is None:
        pad, eos = (token_list(name, settings[name]) for name in ("pad_token_id", "eos_token_id"))
        return ids, ids != pad[0] if pad and pad[0] not in eos else ids == ids
    if mask.shape != ids.shape:
        raise ValueError(f"attention_mask must have shape {ids.shape}, got {mask.shape}")
    return ids, on_host(mask) != 0


def _padded(ids: Any, mask: Any, limit: int | None) -> tuple[Any, Any]:
    """On the right, where no token sees it. The calls were recorded for at least 2 tokens."""
    length = max(ids.shape[1], 2) if is_traced(ids) else bucket(ids.shape[1], limit)
    return resized(ids, length), resized(mask, length)


def _decoder_prompt(inputs: Inputs, given: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
    rows = len(given[inputs.main])
    names = "decoder_start_token_id", "bos_token_id"
    start = next(filter(None, (token_list(name, settings[name]) for name in names)), ())
    if len(start) not in (1, rows):
        raise ValueError(f"decoder_start_token_id must be one token, or {rows}, got {start}")
    starts = _ids(names[0], np.broadcast_to(np.array(start)[:, None], (rows, 1)))
    if "decoder_input_ids" not in given:
        if inputs.needs_prompt:
            raise TypeError(
                "pass decoder_input_ids, with the tokens for the start, the language and the task"
            )
        return starts
    ids = _ids("decoder_input_ids", given["decoder_input_ids"])
    if len(ids) != rows:
        raise ValueError(f"decoder_input_ids must have {rows} rows, got {len(ids)}")
    if not inputs.adds_start:
        return ids
    lacks_start = (ids[:, :1] != starts).all()
    if is_traced(lacks_start):  # A length cannot depend on it, so the result is marked.
        return jnp.where(lacks_start, jnp.iinfo(ids.dtype).min, ids)
    return ids.__array_namespace__().concat([starts, ids], axis=1) if lacks_start else ids
