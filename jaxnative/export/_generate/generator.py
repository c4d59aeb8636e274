"""The public face of generation."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.errors import entry_point
from jaxnative._core.pytrees import HasFrozenFields
from jaxnative._core.value_checks import is_traced
from jaxnative.export._generate import loop, options, prompts
from jaxnative.export._generate.decoder import Cache, Decoder, resized
from jaxnative.export._generate.options import Options
from jaxnative.export._ir.program import Program, Role
from jaxnative.export._model import Model
from jaxnative.export._running import gather, is_key
from jaxnative.interop._stacking import unstack

_LEAST_CAPACITY = 64
Weights = dict[str, Array] | None


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Traits:
    """All that a generator keeps of its module but the calls and the weights.

    Attributes:
        naming: The program whose names the weights have. It may have stacked them.
        defaults: Those of the options.
    """

    name: str
    naming: Program
    inputs: prompts.Inputs
    defaults: Mapping[str, Any]
    vocabulary: int
    max_length: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Generator(HasFrozenFields):
    """Generates tokens from a model of ``transformers``. ``export.generator`` makes one.

    It is a pytree of its weights, so it can be an argument of a jitted function. Each method takes
    ``params=`` and ``buffers=``, with arrays to use in place of the generator's own.

    Attributes:
        params: With ``buffers``, the weights, as in a ``Model`` of the same module.
    """

    params: dict[str, Array]
    buffers: dict[str, Array]
    _models: tuple[Model, Model]
    _traits: Traits

    frozen_fields = ("buffers", "_models")

    @property
    def max_length(self) -> int:
        """The most tokens that a sequence may have, with its prompt."""
        return self._traits.max_length

    @entry_point
    def generate(
        self,
        inputs: Any = None,
        /,
        *,
        key: Array | None = None,
        params: Weights = None,
        buffers: Weights = None,
        **kwargs: Any,
    ) -> Array:
        """What the module's ``generate`` gives: each prompt, its new tokens, and then padding.

        Args:
            inputs: ``input_ids``, padded on the left; or the encoder's input.
            key: A PRNG key, for ``do_sample=True``.
            kwargs: Further inputs, such as ``attention_mask`` and ``decoder_input_ids``, and the
                options of ``generate``. Their defaults are the module's ``generation_config``.

        Returns:
            ``[batch * num_return_sequences, length]``. Under ``jit`` the length is the most that
            the options allow, and otherwise that of the longest sequence.
        """
        decoder, prompt, chosen = self._request(inputs, kwargs, key, params, buffers)
        state = self._start(decoder, prompt, chosen, key)
        search, _ = loop.extend(state, decoder, chosen, key, chosen.max_length)
        tokens, length, _ = loop.finish(search, chosen)
        if is_traced(tokens):
            return tokens[:, : chosen.max_length]
        return _placed_as(tokens, resized(prompts.on_host(tokens), int(length)))

    @entry_point
    def stream(
        self,
        inputs: Any = None,
        /,
        *,
        key: Array | None = None,
        params: Weights = None,
        buffers: Weights = None,
        **kwargs: Any,
    ) -> Iterator[Array]:
        """Yields the new columns of what ``generate`` gives, each as soon as it is chosen."""
        decoder, prompt, chosen = self._request(inputs, kwargs, key, params, buffers)
        if chosen.num_beams > 1:
            raise ValueError(f"beams settle only at the end, got num_beams={chosen.num_beams}")
        if any(map(is_traced, jax.tree.leaves((decoder, prompt, chosen, key)))):
            raise TypeError("it cannot run under a transform; use generate, or prefill and step")

        def columns(state: loop.State) -> Iterator[Array]:
            for column in range(prompt.length, int(chosen.max_length)):
                tokens, _, is_done = loop.finish(state[0], chosen)
                yield _placed_as(tokens, prompts.on_host(tokens)[:, column])
                if is_done:
                    return
                state = loop.extend(state, decoder, chosen, key, column + 2)

        return columns(self._start(decoder, prompt, chosen, key))

    @entry_point
    def prefill(
        self, inputs: Any = None, /, *, params: Weights = None, buffers: Weights = None, **more: Any
    ) -> tuple[Array, Cache]:
        """Reads the prompts, which are given as to ``generate``.

        Returns:
            The logits of each row's next token, in float32, and a cache for ``step``.
        """
        given, others = self._split(inputs, more)
        for name in others:
            raise TypeError(f"{name} is none of the inputs, {sorted(self._traits.inputs.names)}")
        prompt = prompts.read(self._traits.inputs, given, self._settings({}), self.max_length)
        logits, cache = loop.prefill(self._decoder(params, buffers), *prompt)
        return logits, loop.widen(cache, self.max_length)

    @entry_point
    def step(
        self, tokens: Array, cache: Cache, *, params: Weights = None, buffers: Weights = None
    ) -> tuple[Array, Cache]:
        """Reads one more token of each row, and returns as ``prefill`` does.

        ``cache`` is left as it is. In a jitted loop, XLA updates it in place.
        """
        if not isinstance(cache, Cache):
            raise TypeError(f"cache must be what prefill gave, got a {type(cache).__name__}")
        if jnp.shape(tokens) != cache.positions.shape:
            wanted = cache.positions.shape
            raise ValueError(f"tokens must have shape {wanted}, got {jnp.shape(tokens)}")
        found: tuple[Array, Cache] = loop.step(self._decoder(params, buffers), tokens, cache)
        return found

    def __repr__(self) -> str:
        return f"Generator({self._traits.name}, max_length={self.max_length})"

    def _split(self, first: Any, kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The model's inputs, and the other keywords."""
        inputs, others = self._traits.inputs, dict(kwargs)
        given = {name: others.pop(name, None) for name in sorted(inputs.names)}
        if first is not None:
            if given[inputs.main] is not None:
                raise TypeError(f"{inputs.main} was given twice")
            given[inputs.main] = first
        return {name: x for name, x in given.items() if x is not None}, others

    def _settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return options.merged(self._traits.defaults, given)

    def _request(
        self, inputs: Any, kwargs: dict[str, Any], key: Any, params: Weights, buffers: Weights
    ) -> tuple[Decoder, prompts.Prompts, Options]:
        given, others = self._split(inputs, kwargs)
        settings = self._settings(others)
        prompt = prompts.read(self._traits.inputs, given, settings, self.max_length)
        chosen = options.checked(settings, prompt.length, self._traits.vocabulary)
        if chosen.max_length > self.max_length:
            new, room = chosen.max_length - prompt.length, self.max_length - prompt.length
            raise ValueError(
                f"a prompt of {prompt.length} tokens and {new} new ones do not fit the generator's "
                f"max_length of {self.max_length}; pass max_new_tokens={room} or fewer"
            )
        if not is_key(key) and (chosen.do_sample or key is not None):
            raise TypeError(
                f"to sample, key must be a PRNG key, such as jax.random.key(0), got {key!r}"
            )
        return self._decoder(params, buffers), prompt, chosen

    def _start(
        self, decoder: Decoder, prompt: prompts.Prompts, chosen: Options, key: Array | None
    ) -> loop.State:
        """The cache is no larger than the call needs, rounded up unless the call is traced."""
        logits, cache = loop.prefill(decoder, *prompt)
        capacity = max(int(chosen.max_length), prompt.ids.shape[1])
        if not is_traced(logits):
            capacity = prompts.bucket(capacity, self.max_length, _LEAST_CAPACITY)
        state: loop.State = loop.start(prompt.ids, logits, cache, chosen, key, capacity)
        return state

    def _decoder(self, params: Weights, buffers: Weights) -> Decoder:
        """A constant is left out, since each conversion of a module numbers its own."""
        program = self._traits.naming
        if isinstance(buffers, Mapping):
            buffers = {name: x for name, x in buffers.items() if "lifted_tensor" not in name}
        given = gather(program, {} if params is None else params, buffers or {}, {})
        if params is not None and (lacking := self.params.keys() - given.keys()):
            raise ValueError(f"params must have the model's weights, but lacks {min(lacking)}")
        return Decoder(unstack(self.buffers | self.params | given, program.stacks), self._models)


def _placed_as(tokens: Array, part: Any) -> Array:
    """``part`` with the sharding of ``tokens``, unless those are free to move."""
    placed: Array = jax.device_put(part, tokens.sharding if tokens.committed else None)
    return placed


def from_models(prefill: Model, step: Model, owner: Model, traits: Traits) -> Generator:
    """With the weights of ``owner``. Each of the two keeps only the constants of its own graph."""

    def constants(model: Model) -> dict[str, Array]:
        weights = model._program.weights
        return {n: x for n, x in model.buffers.items() if weights[n].role is Role.CONSTANT}

    first, later = (Model({}, constants(each), each._program) for each in (prefill, step))
    own = constants(owner)
    buffers = {name: x for name, x in owner.buffers.items() if name not in own}
    return Generator(dict(owner.params), buffers, (first, later), traits)
