"""The options of ``generate``, with the names, defaults and meanings that ``transformers`` has."""

import dataclasses
import difflib
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.value_checks import is_traced

_DEFAULT_NEW_TOKENS = 20
_DEFAULTS: dict[str, Any] = {
    "max_length": None,
    "max_new_tokens": None,
    "min_length": 0,
    "min_new_tokens": None,
    "do_sample": False,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "renormalize_logits": False,
    "num_beams": 1,
    "length_penalty": 1.0,
    "early_stopping": False,
    "num_return_sequences": 1,
    **dict.fromkeys(
        "bos_token_id decoder_start_token_id eos_token_id pad_token_id forced_bos_token_id "
        "forced_eos_token_id suppress_tokens begin_suppress_tokens bad_words_ids".split()
    ),
}
# Options that are not offered, with the values at which they change no token.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "typical_p": (1,),
    "guidance_scale": (1,),
    "encoder_repetition_penalty": (1,),
    "num_beam_groups": (1,),
    "use_cache": (True, False),
    "cache_implementation": ("dynamic", "static", "hybrid", "sliding_window"),
    **dict.fromkeys(
        "return_dict_in_generate output_scores output_logits output_attentions "
        "output_hidden_states remove_invalid_values encoder_no_repeat_ngram_size "
        "epsilon_cutoff eta_cutoff".split(),
        (0,),
    ),
}
# These only say how transformers should compute, or tune an option that is refused.
_IDLE = frozenset(
    "transformers_version compile_config disable_compile cache_config max_cache_len "
    "prefill_chunk_size num_assistant_tokens num_assistant_tokens_schedule assistant_lookbehind "
    "assistant_confidence_threshold target_lookbehind".split()
)
_RANGES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "temperature": ("above 0", lambda x: x > 0),
    "top_p": ("from 0 to 1", lambda x: (x >= 0) & (x <= 1)),
    "min_p": ("from 0 to 1", lambda x: (x >= 0) & (x <= 1)),
    "repetition_penalty": ("above 0", lambda x: x > 0),
    "length_penalty": ("finite", lambda x: abs(x) < np.inf),
}


def _static() -> Any:
    return dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Options:
    """Checked options. The numbers are traced, or None if off. Lengths count the prompt."""

    prompt_length: int | Array
    min_length: int | Array
    max_length: int | Array
    temperature: float | Array
    top_p: float | Array | None
    min_p: float | Array | None
    repetition_penalty: float | Array | None
    length_penalty: float | Array
    do_sample: bool = _static()
    top_k: int = _static()
    no_repeat_ngram_size: int = _static()
    renormalize_logits: bool = _static()
    num_beams: int = _static()
    early_stopping: bool | str = _static()
    num_return_sequences: int = _static()
    eos: tuple[int, ...] = _static()
    pad: int = _static()
    forced_bos: tuple[int, ...] = _static()
    forced_eos: tuple[int, ...] = _static()
    suppressed: tuple[int, ...] = _static()
    begin_suppressed: tuple[int, ...] = _static()
    banned: tuple[tuple[int, ...], ...] = _static()

    @property
    def rows_per_prompt(self) -> int:
        return self.num_beams if self.num_beams > 1 else self.num_return_sequences

    def are_valid(self) -> Array:
        """Whether each number is in its range, which a traced one was not checked for."""
        numbers = {name: getattr(self, name) for name in _RANGES}
        held = [_RANGES[name][1](x) for name, x in numbers.items() if x is not None]
        return jnp.all(jnp.array(held))


def defaults_of(config: Any) -> dict[str, Any]:
    """What a ``GenerationConfig`` sets, of the options that the usual ``generate`` reads."""
    known = {*vars(type(config)()), "return_timestamps"}
    settings = {name: getattr(config, name, None) for name in sorted(known - _IDLE)}
    return {name: x for name, x in settings.items() if x is not None and name[0] != "_"}


def merged(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A value for each option that is offered. Refuses any other that is set."""
    for name, value in {**defaults, **given}.items():
        is_known = name in _NEUTRAL or name in defaults
        is_off = value is None or (np.isscalar(value) and value in _NEUTRAL.get(name, (0,)))
        if name in _DEFAULTS or (is_known and is_off):
            continue
        if name not in given:
            raise ValueError(
                f"the model's generation_config sets {name}={value!r}, which is not offered; "
                f"pass {name}=None to go without it"
            )
        nearest = difflib.get_close_matches(name, _DEFAULTS, 3, 0)
        raise TypeError(f"{name}={value!r:.80} is not offered; the nearest options are {nearest}")
    settings = {name: given.get(name, defaults.get(name)) for name in _DEFAULTS}
    # As in transformers, None turns an option off, also where its default is on.
    off = _DEFAULTS | {"top_k": 0 if "top_k" in given else _DEFAULTS["top_k"]}
    return {name: off[name] if value is None else value for name, value in settings.items()}


def checked(settings: Mapping[str, Any], prompt_length: int, vocabulary: int) -> Options:
    """From the result of ``merged``."""
    do_sample = _flag(settings, "do_sample")
    beams, returned = (_count(settings, name, 1) for name in ("num_beams", "num_return_sequences"))
    if returned > beams and (beams > 1 or not do_sample):
        raise ValueError(
            f"num_return_sequences must be at most num_beams, {beams}, unless it is plain "
            f"sampling, got {returned}"
        )
    if settings["early_stopping"] not in (True, False, "never"):
        got = settings["early_stopping"]
        raise ValueError(f"early_stopping must be True, False or 'never', got {got!r}")

    def tokens(name: str) -> tuple[int, ...]:
        return token_list(name, settings[name], vocabulary)

    sampling = settings if do_sample else _DEFAULTS
    eos = token_list("eos_token_id", settings["eos_token_id"])
    words = (token_list("bad_words_ids", x, vocabulary) for x in settings["bad_words_ids"] or ())
    least = _count(settings, "min_length", 0)
    if settings["min_new_tokens"] is not None:
        least = prompt_length + _count(settings, "min_new_tokens", 0)
    return Options(
        prompt_length=prompt_length,
        min_length=least,
        max_length=_max_length(settings, prompt_length),
        temperature=_number(sampling, "temperature"),
        top_p=_unless_off(sampling, "top_p"),
        min_p=_unless_off(sampling, "min_p"),
        repetition_penalty=_unless_off(settings, "repetition_penalty"),
        length_penalty=_number(settings, "length_penalty"),
        do_sample=do_sample,
        top_k=_count(sampling, "top_k", 0),
        no_repeat_ngram_size=_count(settings, "no_repeat_ngram_size", 0),
        renormalize_logits=_flag(settings, "renormalize_logits"),
        num_beams=beams,
        early_stopping=settings["early_stopping"],
        num_return_sequences=returned,
        eos=eos,
        pad=(*token_list("pad_token_id", settings["pad_token_id"]), *eos, 0)[0],
        forced_bos=tokens("forced_bos_token_id"),
        forced_eos=tokens("forced_eos_token_id"),
        suppressed=token_list("suppress_tokens", settings["suppress_tokens"]),
        begin_suppressed=token_list("begin_suppress_tokens", settings["begin_suppress_tokens"]),
        banned=tuple(word for word in words if word and not (word[1:] == () and word[0] in eos)),
    )


def _max_length(settings: Mapping[str, Any], prompt_length: int) -> int:
    if settings["max_new_tokens"] is not None:
        return prompt_length + _count(settings, "max_new_tokens", 1)
    if settings["max_length"] is None:
        return prompt_length + _DEFAULT_NEW_TOKENS
    if (most := _count(settings, "max_length", 1)) <= prompt_length:
        raise ValueError(
            f"max_length counts the prompt, so it must be above {prompt_length}, got {most}; "
            "pass max_new_tokens"
        )
    return most


def token_list(name: str, value: Any, vocabulary: int | None = None) -> tuple[int, ...]:
    """From None, an id or a list of them. With ``vocabulary``, each must be one of its tokens."""
    ids = np.asarray(() if value is None or is_traced(value) else value)
    if is_traced(value) or ids.ndim > 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be an int or a list of ints, and not traced, got {value!r}")
    if vocabulary is not None and not ((ids >= 0) & (ids < vocabulary)).all():
        raise ValueError(f"{name} must be from 0 to {vocabulary - 1}, got {value!r}")
    return tuple(ids.reshape(-1).tolist())


def _flag(settings: Mapping[str, Any], name: str) -> bool:
    if not isinstance(value := settings[name], bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def _count(settings: Mapping[str, Any], name: str, least: int) -> int:
    if not isinstance(value := settings[name], numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int, and under jit a static one, got {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def _unless_off(settings: Mapping[str, Any], name: str) -> float | Array | None:
    value = _number(settings, name)
    return value if is_traced(value) or value != _DEFAULTS[name] else None


def _number(settings: Mapping[str, Any], name: str) -> float | Array:
    """A traced value is left for ``Options.are_valid``."""
    value, (wanted, holds) = settings[name], _RANGES[name]
    if not isinstance(value, numbers.Real | Array) or getattr(value, "shape", ()) != ():
        raise TypeError(f"{name} must be a number, got {value!r}")
    if is_traced(value):
        return jnp.asarray(value, jnp.float32)
    if not holds(float(value)):
        raise ValueError(f"{name} must be {wanted}, got {value}")
    return float(value)
