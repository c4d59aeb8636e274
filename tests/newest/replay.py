"""Runs recorded samples, a saved model and the optimizers, and lowers each for CUDA and TPU."""

import functools
import importlib.resources
import importlib.util
import pickle
import runpy
import sys
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxnative
from jaxnative import bindings, export, ops, optim


class Sample(NamedTuple):
    name: str
    args: tuple
    kwargs: dict
    expected: list
    tolerance: tuple
    platforms: tuple = ("cuda", "tpu")


def find(name):
    return functools.reduce(getattr, name.split("."), jaxnative if "." in name else ops)


def run_and_lower(function, *args, platforms=("cuda", "tpu")):
    function = jax.jit(function)
    jax.export.export(function, platforms=platforms)(*args)
    return function(*args)


def check_op(name, args, kwargs, expected, tolerance, platforms):
    leaves, treedef = jax.tree.flatten((args, kwargs))

    def call(arrays):
        filled = [leaf if x is None else x for leaf, x in zip(leaves, arrays, strict=True)]
        args, kwargs = jax.tree.unflatten(treedef, filled)
        return jax.tree.leaves(find(name)(*args, **kwargs))

    arrays = [x if isinstance(x, np.ndarray) else None for x in leaves]
    results = run_and_lower(call, arrays, platforms=platforms)
    for result, want in zip(results, jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(result, want, *tolerance, strict=True)


def check_training(rule, dtype, options, expected):
    actual = run_and_lower(functools.partial(train, rule, options), first_weights(dtype))
    within = 2**-7 if dtype == "bfloat16" or rule == "Muon" else 1e-6
    np.testing.assert_allclose(np.float32(actual), expected, within, within)


def first_weights(dtype):
    return jnp.array([[1.0, -1.0, 0.5], [2.0, 0.25, -4.0]], dtype)


def train(rule, options, params):
    """Two steps on the loss ``sum(params**2) / 2``, with gradients clipped to a norm of 1."""
    opt, scaler = getattr(optim, rule)(**options), optim.GradScaler(init_scale=4.0)
    grads, state = scaler.scale(params).astype(params.dtype), opt.init(params)
    params, state, scaler, _ = scaler.step(opt, params, grads, state, max_grad_norm=1.0)
    grads, found_inf = scaler.unscale(scaler.scale(params).astype(params.dtype))
    return opt.step(params, optim.clip_grad_norm(grads, 1.0)[0], state, found_inf=found_inf)[0]


def check_weight_average(decay):
    def average(params):
        ema = optim.WeightAverage(decay)
        state = ema.update(optim.clip_grad_value(params, 1.0), ema.init(params))
        return ema.averaged(params, ema.update(params, state))

    assert run_and_lower(average, jnp.array([3.0, 0.5])).tolist() == [2.0, 0.5]


SCHEDULES = {
    "traced": lambda n: jax.nn.relu(jnp.floor(n / 49) * 2**32 / 1e12) * 0.9999**n,
    "tabulated": lambda n: min(1, n / 98),
}


def check_schedule(name):
    opt = optim.SGD(1.0, scheduler=optim.lr_scheduler.LambdaLR(SCHEDULES[name]))
    state = opt.init(jnp.ones(1))._replace(count=jnp.int32(49))
    rate = run_and_lower(lambda state: opt.get_last_lr(state)[0], state)
    with jax.enable_x64(True):
        np.testing.assert_allclose(rate, float(SCHEDULES[name](49)), 1e-6)


def check_bindings(count):
    """Fails if the wheel lacks the table, or an op that the table names."""
    functions = [getattr(bindings, name) for name in bindings.__all__]
    assert sum("jaxnative.ops." in function.__doc__ for function in functions) == count
    x = jnp.arange(3)
    assert run_and_lower(bindings.sub_out_ttts, x, x, x, 3).tolist() == [0, -2, -4]
    assert run_and_lower(bindings.th_long.c_cdiv_, x, x - 7, x + 2, 2).tolist() == [-3, -2, 2]


def check_large_sort(shape):
    """The radix sort would be far slower than XLA's own if its loop were not compiled whole."""
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    compiled = jax.jit(ops.argsort).lower(x).compile()
    assert x.ndim > 1 or "xla_cpu_small_call" in compiled.as_text()
    np.testing.assert_array_equal(compiled(x), np.argsort(x, kind="stable"))


def check_saved_model(path, is_printed):
    model, wanted = export.load(path), np.load(path.with_suffix(".npz"))
    apply = model.apply
    if is_printed:
        path.with_suffix(".py").write_text(model.source(), "utf-8")
        apply = runpy.run_path(path.with_suffix(".py"))["apply"]

    def loss(params):
        output, buffers = apply(params, model.buffers, wanted["input"])
        return jnp.sum(output**2), buffers | {"output": output}

    grads, others = run_and_lower(jax.grad(loss, has_aux=True), model.params)
    results = grads | others
    for name in wanted.keys() - {"input"}:
        np.testing.assert_allclose(results[name], wanted[name], 1e-4, 1e-4, err_msg=name)


def check_segment_sum(count):
    """Its loop too would be far slower than a scatter if it were not compiled whole."""
    x, lengths = np.ones(10 * count, np.float32), np.full(count, 10)
    total = jax.jit(lambda x, lengths: ops.segment_reduce(x, "sum", lengths=lengths))
    compiled = total.lower(x, lengths).compile()
    assert " while(" not in compiled.as_text().partition("ENTRY")[2]
    np.testing.assert_array_equal(compiled(x, lengths), lengths)


def main():
    warnings.simplefilter("error")
    assert not any(map(importlib.util.find_spec, ("torch", "optax")))
    assert (importlib.resources.files("jaxnative") / "py.typed").is_file()
    checks = [(check_weight_average, (decay,)) for decay in (0.5, None)]
    checks += [(check_schedule, (name,)) for name in SCHEDULES]
    checks += [(check_bindings, (752,)), (check_segment_sum, (100,))]
    checks += [(check_large_sort, (shape,)) for shape in [(2**15,), (2**8, 2**7)]]
    for path in sys.argv[1:]:
        checks += [(check_op, sample) for sample in pickle.loads(Path(path).read_bytes())]
        runs = pickle.loads(Path(path).with_suffix(".runs").read_bytes())
        checks += [(check_training, run) for run in runs]
        checks += [(check_saved_model, (Path(path).with_suffix(".pt2"), x)) for x in (False, True)]

    failed = 0
    for check, arguments in checks:
        try:
            check(*arguments)
        except Exception:
            failed += 1
            print(f"FAILED {arguments[0]}\n{traceback.format_exc()}")
    print(f"jax-{jax.__version__}: {len(checks) - failed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
