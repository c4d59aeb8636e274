"""Adam and AdamW against torch.optim."""

import collections
import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jaxnative import NestedTensor, SparseCOO, interop, optim
from tests.harness import HALVES, assert_matches, count_compiles, x64_for
from tests.optim.twins import random_tensors, run_both

pytestmark = pytest.mark.optimised

WITHIN = (0, 1e-5)
OPTIONS = [
    {},
    {"weight_decay": 0.1, "amsgrad": True},
    {"weight_decay": 0.1, "maximize": True, "lr": 1e-2},
    {"betas": (0.3, 0.9), "eps": 1e-3, "amsgrad": True, "maximize": True},
    {"betas": (0.0, 0.0), "weight_decay": 0.0},
]
each_kind = pytest.mark.parametrize("kind", ["Adam", "AdamW"])


def train(kind, options, dtype, steps=200, **torch_options):
    tensors = random_tensors(dtype)
    reference = getattr(torch.optim, kind)(tensors.values(), **options, **torch_options)
    opt = getattr(optim, kind)(**options, conjugate_grads=False)
    params, state = run_both(opt, reference, tensors, steps, lambda i: random_tensors(dtype, i + 1))
    return params, state, tensors, reference


@each_kind
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_float32_follows_pytorch_for_200_steps(kind, options):
    params, state, tensors, reference = train(kind, options, torch.float32, fused=True)
    assert_matches(params, tensors, tolerance=WITHIN)
    for key in ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * options.get("amsgrad", False)):
        assert_matches(
            getattr(state, key), {n: reference.state[t][key] for n, t in tensors.items()}
        )
    assert state.count == 200
    assert state.steps.tolist() == [200] * 4


@each_kind
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("options", OPTIONS[:4], ids=str)
def test_half_precision_equals_the_fused_kernel(kind, dtype, options):
    params, _, tensors, _ = train(kind, options, dtype, fused=True)
    assert (interop.to_torch(params["table"]) == tensors["table"]).float().mean() >= 0.99


@each_kind
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64, torch.complex128], ids=str)
def test_other_dtypes_follow_the_plain_loop(kind, dtype):
    with x64_for(dtype):
        params, _, tensors, _ = train(kind, OPTIONS[1], dtype, foreach=False)
        assert_matches(params, tensors)


def test_float32_stays_float32_with_x64_on():
    with jax.enable_x64(True):
        params, state, tensors, _ = train("AdamW", {}, torch.float32, steps=20)
        assert_matches(params, tensors, tolerance=WITHIN)
        assert state.steps.dtype == state.count.dtype == jnp.int32


def test_groups_schedules_and_missing_gradients():
    def factor(count):
        return 1 / (1 + count / 50)

    tensors = random_tensors()
    reference = torch.optim.AdamW(
        [
            {"params": [tensors["gain"]], "lr": 3e-3, "amsgrad": True, "betas": (0.8, 0.9)},
            {"params": [tensors["bias"]], "weight_decay": 0.0, "maximize": True, "eps": 0.1},
            {"params": [tensors["table"], tensors["void"]]},
        ],
        lr=1e-2,
    )
    groups = [
        optim.ParamGroup(
            lambda name, _: name == "gain",
            lr=lambda n: 3e-3 * factor(n),
            amsgrad=True,
            betas=(0.8, 0.9),
        ),
        optim.ParamGroup(lambda _, leaf: leaf.ndim < 2, weight_decay=0.0, maximize=True, eps=0.1),
        optim.ParamGroup(lambda *_: False, lr=5.0, may_be_empty=True),
    ]

    def gradients(step):
        return random_tensors(seed=step + 1) | ({"bias": None} if step % 10 else {})

    opt = optim.AdamW(lambda count: 1e-2 * factor(count), groups=groups)
    scheduler = torch.optim.lr_scheduler.LambdaLR(reference, factor)
    params, state = run_both(opt, reference, tensors, 200, gradients, scheduler.step)
    assert_matches(params, tensors, tolerance=WITHIN)
    assert state.steps.tolist() == [20, 200, 200, 200]
    assert [name for name, peak in state.max_exp_avg_sq.items() if peak is not None] == ["gain"]


@given(
    lr=st.floats(0, 0.1),
    betas=st.tuples(st.floats(0, 0.999), st.floats(0, 0.9999)),
    eps=st.floats(1e-10, 1),
    weight_decay=st.floats(0, 1),
)
def test_any_hyperparameters_follow_pytorch(**options):
    tensors = random_tensors()
    opt, params = optim.AdamW(**options), interop.from_torch(tensors)
    reference, state = torch.optim.AdamW(tensors.values(), **options), opt.init(params)
    for seed in (1, 2, 3):
        grads = random_tensors(seed=seed)
        for name, tensor in tensors.items():
            tensor.grad = grads[name]
        reference.step()
        params, state = opt.step(params, interop.from_torch(grads), state)
    assert_matches(params, tensors)


def steps_of(opt, param, gradients):
    state = opt.init(param)
    for grad in gradients:
        grad = None if grad is None else jnp.asarray(grad, param.dtype)
        param, state = opt.step(param, grad, state)
    return param, state


@pytest.mark.parametrize(
    ("opt", "start", "gradients", "expected"),
    [
        (optim.Adam(0.1, amsgrad=True), np.float32(0), [4, 0.5, 0.5], -0.241681),
        (optim.Adam(0.1, weight_decay=0.5), np.float32(2), [-0.5], 1.9),
        (optim.Adam(0.1, weight_decay=0.5, decoupled_weight_decay=True), np.float32(2), [-0.5], 2),
        (optim.Adam(0.125), np.ones(3, np.float16), [[0, 1e-4, 2]], [1, 0.875, 0.875]),
        (optim.Adam(0.1, conjugate_grads=False), np.complex64(3 + 4j), [6 + 8j], 2.9 + 3.9j),
        (optim.AdamW(0.1), np.float32(1), [1, None, None], 0.899),
        (optim.Adam(0.1), np.ones(2, np.float32), [[np.nan, np.inf]], [np.nan, np.nan]),
    ],
    ids=["amsgrad", "l2", "decoupled", "float16 eps", "complex", "no gradient", "not finite"],
)
def test_known_answers(opt, start, gradients, expected):
    np.testing.assert_allclose(steps_of(opt, jnp.asarray(start), gradients)[0], expected, rtol=2e-6)


def test_float32_moments_do_not_stall_beside_bfloat16_parameters():
    opt, param = optim.Adam(moment_dtype=jnp.float32), jnp.ones(2, jnp.bfloat16)

    def step(_, carry):
        return opt.step(carry[0], jnp.ones_like(param), carry[1])

    param, state = jax.lax.fori_loop(0, 1500, step, (param, opt.init(param)))
    assert param.dtype == jnp.bfloat16
    np.testing.assert_allclose(state.exp_avg_sq, 0.777037, rtol=2e-5)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_skipped_step_advances_only_the_call_count(dtype):
    opt = optim.AdamW(0.1, amsgrad=True)
    param, state = steps_of(opt, jnp.ones(3, dtype), [[1, 2, 3]])
    skipped = opt.step(param, jnp.full(3, jnp.nan, dtype), state, found_inf=True)
    jax.tree.map(np.testing.assert_array_equal, skipped, (param, state._replace(count=2)))


def test_step_takes_a_gradient_scale_and_a_rate():
    params, grads = {"w": jnp.ones(3)}, {"w": jnp.arange(3.0)}
    opt, state = optim.Adam(weight_decay=0.5), optim.Adam().init(params)
    scaled = opt.step(params, {"w": grads["w"] * 8}, state, grad_scale=8.0, lr=0.25)
    plain = optim.Adam(0.25, weight_decay=0.5).step(params, grads, state)
    jax.tree.map(np.testing.assert_array_equal, scaled, plain)


def test_leaves_that_are_not_parameters_pass_through():
    params = {"act": jax.nn.relu, "ids": jnp.arange(2), "none": None, "sub": [jnp.ones(2)] * 2}
    opt = optim.Adam(0.5)
    stepped, state = opt.step(params, {"sub": (jnp.ones(2), None)}, opt.init(params))
    assert stepped["act"] is jax.nn.relu
    assert stepped["ids"] is params["ids"]
    np.testing.assert_allclose(stepped["sub"], [[0.5, 0.5], [1, 1]], rtol=1e-6)
    assert opt.step(stepped, {"sub": None}, state)[1].steps.tolist() == [1, 0]


def test_groups_see_dotted_names():
    seen = []
    opt = optim.Adam(
        groups=[optim.ParamGroup(lambda name, leaf: seen.append(name), may_be_empty=True)]
    )
    opt.init({"blocks": [{"value": jnp.ones(1)}], "head.bias": jnp.ones(1)})
    assert seen == ["blocks.0.value", "head.bias"]


def test_a_group_that_earlier_ones_leave_nothing_is_refused():
    opt = optim.Adam(groups=[optim.ParamGroup(lambda *_: True)] * 2)
    with pytest.raises(ValueError, match=r"groups\[1\] selects no .* earlier .*may_be_empty=True"):
        opt.init({"w": jnp.ones(1)})


def test_step_counts_follow_their_parameters_into_a_tree_of_another_order():
    opt, one = optim.Adam(0.1), jnp.ones(1)
    params = collections.OrderedDict(q=one, k=one, v=one)
    state = opt.init(params)
    for missing in ("kv", "v", ""):
        params, state = opt.step(params, params | dict.fromkeys(missing), state)
    ordered, _ = opt.step(params, params, state)
    plain, plain_state = opt.step(dict(params), dict(params), state)
    assert plain == dict(ordered)
    assert plain_state.steps.tolist() == [3, 4, 2]


def test_new_hyperparameters_do_not_recompile():
    params = [jnp.ones(5)]
    state = optim.AdamW().init(params)
    optim.AdamW().step(params, params, state)
    with count_compiles() as compiles:
        optim.AdamW(0.3, (0.8, 0.9), 1e-3, 0.0).step(params, params, state)
        optim.AdamW().step(params, params, state, lr=0.7)
    assert not compiles


def test_step_leaves_its_inputs_alone_and_its_results_can_be_donated():
    opt, params = optim.AdamW(amsgrad=True), {"a": jnp.ones(3), "b": jnp.ones(3)}
    grads, state = {"a": jnp.ones(3), "b": None}, opt.init(params)
    stepped, stepped_state = opt.step(params, grads, state)
    jax.jit(opt.step, donate_argnums=(0, 2))(stepped, grads, stepped_state)
    assert params["b"].tolist() == [1, 1, 1]
    assert not any(leaf.any() for leaf in jax.tree.leaves(state))


def test_the_gradient_of_two_steps_is_pytorchs():
    start, grads = torch.tensor([1.0, -2.0, 3.0]), torch.tensor([[0.5, 1, -2], [1.5, -1, 0.25]])
    grads.requires_grad_()
    tensor = start.clone().requires_grad_().clone()
    options = {"lr": 0.1, "weight_decay": 0.3, "eps": 0.1}
    reference = torch.optim.AdamW([tensor.detach()], differentiable=True, **options)
    reference.param_groups[0]["params"] = [tensor]
    for grad in grads:
        tensor.grad = grad
        reference.step()
    (expected,) = torch.autograd.grad(tensor.square().sum(), grads)

    def loss(gradients):
        return jnp.sum(
            steps_of(optim.AdamW(**options), interop.from_torch(start), gradients)[0] ** 2
        )

    assert_matches(jax.grad(loss)(interop.from_torch(grads)), expected)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_zero_gradient_leaves_the_steps_derivative_finite(dtype):
    def moved(lr, grad):
        return steps_of(optim.Adam(lr), jnp.zeros(2, dtype), [grad])[0].sum().astype(jnp.float32)

    by_lr, by_grad = jax.grad(moved, (0, 1))(0.1, jnp.array([0.0, 2.0]))
    np.testing.assert_allclose(by_lr, -1, rtol=1e-6)
    assert jnp.isfinite(by_grad).all()


def test_vmap_sweeps_hyperparameters():
    def final(lr, beta1, param):
        return steps_of(optim.AdamW(lr, (beta1, 0.9)), param, [[1.0, 2.0], [-3.0, 1.0]])[0]

    sweep = jnp.array([0.1, 0.01]), jnp.array([0.2, 0.9]), jnp.array([[1.0, 2.0], [3.0, 4.0]])
    expected = [final(*run) for run in zip(*sweep, strict=True)]
    np.testing.assert_allclose(jax.vmap(final)(*sweep), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "amsgrad", "eps"),
    [
        *itertools.product(["float32", "bfloat16", "float16"], [False, True], [1e-8]),
        ("bfloat16", True, 0.0),
    ],
)
def test_a_donated_step_needs_no_scratch_memory(dtype, amsgrad, eps):
    opt, params = optim.AdamW(eps=eps, amsgrad=amsgrad), [jnp.ones((256, 256), dtype)] * 4

    def scratch(step):
        lowered = jax.jit(step, donate_argnums=(0, 2)).lower(params, params, opt.init(params))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert scratch(opt.step) < 4096
    # XLA's CPU back end cannot sum float16 without a float32 copy.
    allowance = 4096 + (dtype == "float16") * 4 * sum(param.size for param in params)
    assert scratch(lambda *args: optim.GradScaler().step(opt, *args, max_grad_norm=1.0)) < allowance


def test_both_platform_branches_give_the_same_step(default_platform_branch):
    params, _, tensors, _ = train("AdamW", OPTIONS[1], torch.bfloat16, steps=20, fused=True)
    assert (interop.to_torch(params["table"]) == tensors["table"]).float().mean() >= 0.99


def test_an_optimizer_pickles_and_is_a_static_argument():
    opt = pickle.loads(pickle.dumps(optim.AdamW(0.5, [0.8, 0.9], weight_decay=0)))
    step = jax.jit(lambda opt, p: opt.step(p, p, opt.init(p))[0], static_argnums=0)
    np.testing.assert_allclose(step(opt, jnp.ones(1)), 0.5, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"lr": -1.0},
        {"lr": float("nan")},
        {"eps": -1e-8},
        {"weight_decay": -0.1},
        {"betas": (1.0, 0.9)},
        {"betas": (0.9, -0.1)},
        {"lr": "0.1"},
    ],
    ids=str,
)
@each_kind
def test_bad_hyperparameters_are_refused_as_pytorch_refuses_them(kind, options):
    with pytest.raises((ValueError, TypeError)) as refusal:
        getattr(torch.optim, kind)([torch.ones(1)], **options)
    [name] = options
    with pytest.raises(refusal.type, match=f"^{kind}: {name}"):
        getattr(optim, kind)(**options)
    with pytest.raises(refusal.type, match=f"^ParamGroup: {name}"):
        optim.ParamGroup(lambda *_: True, **options)


W = {"w": [jnp.ones(2)]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grads": {"v": [jnp.ones(2)]}}, r"grads has no leaf to match params\['w'\]\[0\]"),
        ({"grads": W | {"x": jnp.ones(2)}}, r"params has no leaf to match grads\['x'\]"),
        ({"grads": {"w": [jnp.ones(3)]}}, r"at params\['w'\]\[0\]: grads has shape \(3,\)"),
        (
            {"grads": {"w": [jnp.ones(2, int)]}},
            "grads must be of float or complex dtype, got int32",
        ),
        ({"grads": (W, jnp.ones(()))}, "a pair .* clip_grad_norm and unscale return"),
        ({"grads": {"w": [torch.ones(2)]}}, r"grads\['w'\]\[0\] must be .* got a torch.Tensor"),
        ({"state": optim.Adam().init([jnp.ones(2)])}, "state.exp_avg has no leaf"),
        ({"state": optim.Adam(amsgrad=True).init(W)}, "amsgrad is False"),
        ({"state": W}, "state must be an AdamState, got a dict"),
        ({"lr": -1}, "lr must be at least 0, got -1"),
        ({"found_inf": jnp.zeros(2)}, "found_inf must have one element"),
    ],
)
def test_bad_arguments_to_step(changes, message):
    arguments = {"params": W, "grads": W, "state": optim.Adam().init(W)} | changes
    with pytest.raises((ValueError, TypeError), match=f"^AdamW.step: .*{message}"):
        optim.AdamW().step(**arguments)


def test_a_model_without_parameters_is_refused():
    with pytest.raises(ValueError, match=r"Adam\.init: params must hold a float or complex array"):
        optim.Adam().init({"ids": jnp.arange(2)})


@pytest.mark.filterwarnings("ignore:Python iterable type")
@pytest.mark.parametrize(
    "leaf", [torch.ones(2), torch.nn.Linear(1, 1), iter([])], ids=lambda x: type(x).__name__
)
def test_what_would_never_be_trained_is_refused(leaf):
    opt, tree = optim.Adam(), W | {"x": leaf}
    for call in (
        lambda: opt.init(tree),
        lambda: opt.step(tree, W, opt.init(W)),
        lambda: optim.clip_grad_norm(tree, 1.0),
        lambda: optim.GradScaler().unscale(tree),
    ):
        with pytest.raises(TypeError, match=r"\['x'\] must be a JAX or NumPy array, got a"):
            call()


@pytest.mark.parametrize("nested", [False, True])
def test_sparse_and_nested_leaves_are_refused(nested):
    container = NestedTensor.from_list([[1.0]]) if nested else SparseCOO([[0]], [1.0], (3,))
    opt, dense, tree = optim.AdamW(), {"w": jnp.ones(3)}, {"w": container}
    for call in (
        lambda: opt.init(tree),
        lambda: opt.step(dense, tree, opt.init(dense)),
        lambda: optim.clip_grad_norm(tree, 1.0),
        lambda: optim.GradScaler().unscale(tree),
    ):
        with pytest.raises(TypeError, match=r"\['w'\].* must be an array, got a (Sparse|Nested)"):
            call()
