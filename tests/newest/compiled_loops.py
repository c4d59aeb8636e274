"""Checks in XLA's dump that a large step is one kernel for each leaf. Needs only JAX."""

import itertools
import re
import tempfile
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from jaxnative import optim
from jaxnative._xla import whole_loops


def compile_with_kernels(lowered):
    """Returns the compiled program, and each kernel's buffers as (allocation, start, end)."""
    with tempfile.TemporaryDirectory() as folder:
        compiled = lowered.compile({"xla_dump_to": folder})
        (assignment,) = Path(folder).glob("*after_optimizations-buffer-assignment.txt")
        places = _places(assignment.read_text())
    text = compiled.as_text()
    bodies = dict(re.findall(r"^%(\S+) \(.*?\{\n(.*?)^\}", text, re.M | re.S))
    sources = dict(re.findall(r"%(\S+) = \S+ bitcast\(%([^)]+)\)", text))

    def names_in(computation):
        body = bodies[computation]
        nested = re.findall(r"(?:body|condition|to_apply)=%([^,\s]+)", body)
        return re.findall(r"%(\S+) = ", body) + [x for inner in nested for x in names_in(inner)]

    calls = re.findall(r"%(\S+) = .* call\((.*?)\), to_apply=%([^,]+),.*inlineable", text)
    operands = {name: re.findall(r"%([^,\s]+)", listed) for name, listed, _ in calls}
    gated = {}
    for name, call, index in re.findall(
        r"%(\S+) = .* get-tuple-element\(%(\S+)\), index=(\d+)", text
    ):
        if "pass_through" in call:
            gated[name], sources[name] = call, operands[call][int(index)]

    kernels, gates = [], set()
    for call, _, callee in calls:
        if "pass_through" not in call:
            names = names_in(callee) + [sources.get(name, name) for name in operands[call]]
            kernels.append({x for name in names for x in places.get(name, ())})
            gates.add(frozenset(gated[name] for name in operands[call] if name in gated))
    assert [len(each) for each in gates] in ([], [1]), "the loops do not become ready together"
    return compiled, kernels


def _places(assignment):
    places = {}
    for allocation, block in enumerate(assignment.split("\nallocation ")):
        values = re.findall(r"value: <\d+ ([^\s{]+).*?size=(\d+),offset=(\d+)", block)
        for name, size, offset in values:
            places.setdefault(name, []).append((allocation, int(offset), int(offset) + int(size)))
    return places


def shared_buffers(kernels):
    """Each makes one kernel wait for another."""
    return {
        (a, b)
        for first, second in itertools.combinations(kernels, 2)
        for a, b in itertools.product(first, second)
        if a[0] == b[0] and a[1] < b[2] and b[1] < a[2]
    }


def check_step(opt, dtype="float32", shapes=((1024, 512), (2**19 + 77,), (512, 2, 512))):
    """Returns the compiled step. It takes the gradients with ``found_inf`` and ``grad_scale``."""

    def step(params, state, grads):
        return opt.step(params, grads[0], state, found_inf=grads[1], grad_scale=grads[2])

    params = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    given = params, jax.eval_shape(opt.init, params), (params, False, 4.0)
    compiled, kernels = compile_with_kernels(jax.jit(step, donate_argnums=(0, 1)).lower(*given))
    assert len(kernels) == len(shapes)
    assert all(kernels)
    assert not shared_buffers(kernels)
    # A copy of an array, which a loop would make on every turn, is scratch memory too.
    assert compiled.memory_analysis().temp_size_in_bytes < 2**16
    return compiled


def check_agreement(opt, dtype):
    """With the plain path, which an eager step takes."""
    param, grad = np.random.default_rng(0).standard_normal((2, 2**19 + 77)).astype(jnp.dtype(dtype))
    expected = opt.step([param], [grad], opt.init([param]), grad_scale=4.0)
    step = check_step(opt, dtype, [param.shape])
    actual = step([jnp.array(param)], opt.init([param]), ([grad], False, 4.0))
    within = 4 * float(jnp.finfo(dtype).eps)
    for ours, plain in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        if ours.dtype != np.int16:  # A remainder shows differences below the last digit.
            np.testing.assert_allclose(np.float32(ours), np.float32(plain), within, within)


@mock.patch.object(whole_loops, "core_count", mock.Mock(return_value=1))
def main():
    assert whole_loops.is_available(), "XLA no longer compiles a marked loop as one kernel"
    check_step(optim.AdamW())
    check_step(optim.SGD(momentum=0.9))
    check_agreement(optim.AdamW(amsgrad=True), "float32")
    check_agreement(optim.RMSprop(momentum=0.5, centered=True), "float16")
    if jax.__version_info__ >= (0, 12):
        assert whole_loops.writes_bfloat16_in_place()
        check_step(optim.AdamW(), "bfloat16")
        check_agreement(optim.Adam(weight_decay=0.1), "bfloat16")
        check_agreement(optim.AdamW(kahan_sum=True), "bfloat16")
    print(f"jax-{jax.__version__}: each large leaf is stepped in one kernel")


if __name__ == "__main__":
    main()
