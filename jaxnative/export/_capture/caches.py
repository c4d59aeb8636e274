"""Lets a model of ``transformers`` take and give its cache, which ``torch.export`` cannot."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from jaxnative.export._capture.patching.torch_patches import replaced
from jaxnative.export._capture.recorder import Refusal, author_of
from jaxnative.interop._caches import PARTS, is_cache, is_plain_cache, plain_cache, rebuilt_cache

_LIBRARIES = ("transformers.cache_utils", "transformers.masking_utils")
_WINDOW_MASKS = (
    "sliding_window_overlay",
    "sliding_window_bidirectional_overlay",
    "chunked_overlay",
)


class NeedsTrimming(Refusal):
    """The model's result depends on which positions a sliding layer of its cache has dropped."""

    def __init__(self, because: str) -> None:
        super().__init__(
            f"the model's cache has a sliding window, and the model {because}; a converted cache "
            "keeps every position, so the result would differ. If the model is meant to have no "
            "window, set its config's sliding_window to None"
        )


def made_plain(arguments: Any) -> tuple[Any, tuple[bool, ...] | None]:
    """An example with a plain container for each cache, and whether each of their layers slides.

    The second result is None if the example has no cache.
    """
    if not (caches := _caches_in(arguments)):
        return arguments, None
    sliding = tuple(getattr(layer, "is_sliding", False) for layer in _layers_of(caches))
    return _mapped(plain_cache, is_cache, arguments), sliding


def with_plain_caches(
    forward: Callable[..., Any], sliding: tuple[bool, ...] | None, *, trims: bool
) -> Callable[..., Any]:
    """``forward``, with plain containers for the caches among its arguments and results.

    Args:
        sliding: As ``made_plain`` gave it.
        trims: Whether sliding layers drop old positions, as they do in PyTorch.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        if sliding is not None:
            args, kwargs = _mapped(rebuilt_cache, is_plain_cache, (args, kwargs))
        given = _caches_in((args, kwargs))
        windowed = list(itertools.compress(_layers_of(given), sliding or ()))
        with contextlib.nullcontext() if trims else whole_windows(windowed):
            result = forward(*args, **kwargs)
            returned = _caches_in(result)
            if any(all(each is not other for other in returned) for each in given):
                raise Refusal("the model updates the cache that it is given, so it must return it")
            try:
                return _mapped(plain_cache, is_cache, result) if returned else result
            except TypeError as error:
                raise Refusal(f"{error}; or pass kwargs={{'use_cache': False}}") from None

    return call


def _caches_in(tree: Any) -> list[Any]:
    from torch.utils._pytree import tree_leaves

    return list(filter(is_cache, tree_leaves(tree, is_cache)))


def _layers_of(caches: Sequence[Any]) -> Iterator[Any]:
    for cache in caches:
        parts = [getattr(cache, name) for name in PARTS if hasattr(cache, name)]
        yield from _layers_of(parts) if parts else cache.layers


def _mapped(function: Callable[[Any], Any], applies: Callable[[Any], bool], tree: Any) -> Any:
    from torch.utils._pytree import tree_map_only

    return tree_map_only(applies, function, tree, is_leaf=applies)


@contextlib.contextmanager
def whole_windows(windowed: Sequence[Any] = (), *, is_continued: bool = False) -> Iterator[None]:
    """Has a cache with a sliding window keep every position, and leaves the window to the mask.

    What it drops depends on the length, so the graph would hold on only one side of the window's.
    Raises ``NeedsTrimming`` if the model would see what a layer should have dropped.

    Args:
        windowed: Further layers that stand for sliding ones.
        is_continued: Whether later calls will read the cache that this one fills.
    """
    library, masking = map(sys.modules.get, _LIBRARIES)
    if library is None:
        yield
        return
    whole, sliding = library.DynamicLayer, library.DynamicSlidingWindowLayer
    reads_past, is_masked = bool(windowed), False

    def update(layer: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal reads_past
        reads_past |= is_continued or layer.is_initialized
        return whole.update(layer, *args, **kwargs)

    def make_mask(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal is_masked
        is_masked = True
        return original(*args, **kwargs)

    def watched(name: str) -> property:
        def get(layer: Any) -> Any:
            slides = isinstance(layer, sliding) or any(layer is each for each in windowed)
            if slides and vars(layer)[name] is not None and _is_read_by_model(sys._getframe(1)):
                raise NeedsTrimming(f"reads a layer's {name} itself")
            return vars(layer)[name]

        return property(get, lambda layer, value: vars(layer).update({name: value}))

    patches = [
        (sliding, "update", update),
        *((sliding, name, getattr(whole, name)) for name in ("get_mask_sizes", "get_seq_length")),
        *((whole, name, watched(name)) for name in ("keys", "values")),
        *(
            (masking, name, functools.partial(make_mask, getattr(masking, name)))
            for name in _WINDOW_MASKS
            if hasattr(masking, name)
        ),
    ]
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(replaced(*patch))
        yield
    if reads_past and not is_masked:
        raise NeedsTrimming("builds no mask for that window")


def _is_read_by_model(frame: FrameType) -> bool:
    """A cache's own methods may read its layers, except those that hand the tensors out."""
    if frame.f_globals.get("__name__") == _LIBRARIES[0]:
        return frame.f_code.co_name in ("__iter__", "__getitem__")
    return author_of(frame.f_code.co_filename) == "user"
