"""All that decides a gradient: custom Functions, hooks, gradient modes, ties and checkpoints."""

import jax
import jax.numpy as jnp
import pytest
import torch
from torch import nn
from torch.autograd import Function
from torch.utils.checkpoint import checkpoint

from jaxnative import export
from jaxnative.export.runtime._registry import REGISTERED
from tests.export.conversion import (
    Net,
    assert_close,
    assert_follows,
    printed,
    quiet_torch,
    rows,
    through_file,
)


class Rounded(Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, gradient: gradient)


class Scaled(Function):
    """Keeps a number, returns its input, and has a gradient that is not the true one."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor / x.shape[0]
        return x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None


class Exp(Function):
    """Has ``setup_context``, saves its output, and leaves a gradient for autograd to sum."""

    @staticmethod
    def forward(x, w):
        return (x * w).exp(), (x * w).argmax(1), x.abs()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.mark_non_differentiable(output[2])
        ctx.save_for_backward(*inputs, output[0])

    @staticmethod
    def backward(ctx, gradient, *_):
        x, w, y = ctx.saved_tensors
        return 2 * gradient * y.float() * w, gradient * y * x


class Doubled(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, gradient):
        clipped = gradient.clone()
        clipped[clipped > 1] = 0.25
        return clipped


class Turned(Function):
    forward = staticmethod(lambda ctx, z: z * 1j)
    backward = staticmethod(lambda ctx, gradient: gradient * (2 - 1j))


bound_early = Rounded.apply


def written_by_a_function(self, x):
    y = self.layer(x)
    row = y[0]
    return Doubled.apply(y), row * 1


def hooked_after_a_use(self, x):
    y = self.layer(x)
    early, scale = y.sin(), y.abs().mean()
    y.register_hook(lambda gradient: gradient * scale)
    y.float().register_hook(lambda gradient: gradient + (y > 0))
    y.register_hook(lambda gradient: None)
    return early, y * self.w


def with_idle_casts(self, x):
    y = self.layer(x)
    with torch.no_grad():
        scale = y.float().contiguous().to("cpu").flatten(1).abs().max()
        view = y[:, :1]
    return y / scale + view


def with_nested_modes(self, x):
    with torch.autocast("cpu", enabled=False), torch.inference_mode():
        target = self.layer(x)
    with torch.no_grad():
        with torch.enable_grad():
            again = x * self.w
        kept = again * 2
    return target.clone() * self.w + again + kept


def frozen_for_a_while(self, x):
    first = self.layer(x)
    for parameter in self.layer.parameters():
        parameter.requires_grad = False
    second = self.layer(first)
    self.layer.requires_grad_(True)
    return second * self.layer.bias


CODE = {
    "straight through": lambda self, x: bound_early(self.layer(x)) * self.w,
    "context": lambda self, x: Scaled.apply(self.layer(x), -3.0),
    "several outputs": lambda self, x: Exp.apply(x, self.w),
    "dirty input": written_by_a_function,
    "complex": lambda self, x: torch.view_as_real(Turned.apply(torch.complex(x, x * self.w))),
    "tensor hooks": hooked_after_a_use,
    "idle casts": with_idle_casts,
    "nested modes": with_nested_modes,
    "frozen for a while": frozen_for_a_while,
}


@pytest.mark.parametrize("name", CODE)
def test_follows_pytorch(name):
    module = Net(CODE[name])
    model = export.from_torch(module, rows(4))
    assert_follows(model, module, [rows(5)])
    assert_follows(model, module, [rows(2)], apply=printed(model))


def test_a_custom_backward_holds_under_vmap_and_has_a_second_derivative():
    module, x = Net(lambda self, x: Exp.apply(x, self.w)[0].sum()), rows(4)
    model, leaf = export.from_torch(module, x), x.clone().requires_grad_()
    [first] = torch.autograd.grad(module(leaf), leaf, create_graph=True)
    [second] = torch.autograd.grad(first.square().sum(), leaf)
    assert_close(jax.grad(lambda x: jnp.sum(jax.grad(model)(x) ** 2))(x.numpy()), second)
    assert_close(jax.vmap(jax.grad(model))(x.numpy().reshape(2, 2, 3)).reshape(4, 3), first)


def test_hooks_of_parameters_and_modules_hold_in_their_order():
    module = Net(lambda self, x: self.pair(self.layer(x), x * self.w), pair=nn.Bilinear(3, 3, 2))
    module.w.register_hook(lambda gradient: gradient + 1)
    module.w.register_hook(lambda gradient: gradient * torch.tensor([0.0, 1.0, 3.0]))
    module.layer.register_full_backward_pre_hook(lambda _, out: (out[0].clamp(-0.1, 0.1),))
    module.pair.register_full_backward_pre_hook(lambda _, out: (2 * out[0],))
    module.pair.register_full_backward_hook(
        lambda _, given, out: (given[0] * out[0].mean(), -given[1])
    )
    assert_follows(export.from_torch(module, rows(4)), module, [rows(5)], copies=False)


class Unrecordable(Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, gradient: gradient if gradient.sum() > 0 else -gradient)


def hooks_a_grad_fn(self, x):
    y = x * self.w * 2
    y.grad_fn.register_prehook(lambda gradients: (-gradients[0],))
    return y


def after_accumulation():
    module = Net(lambda self, x: x * self.w * 2)
    module.w.register_post_accumulate_grad_hook(lambda w: w.grad.zero_())
    return module


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (Net(lambda self, x: Unrecordable.apply(x * self.w)), "Unrecordable.backward"),
        (Net(hooks_a_grad_fn), "a hook on a grad_fn"),
        (after_accumulation(), "post-accumulate hook of w"),
    ],
)
def test_a_backward_that_cannot_be_recorded_runs_and_refuses_its_gradient(module, cause):
    model, x = export.from_torch(module, rows(4)), rows(4)
    assert_close(model(x.numpy()), 2 * x * module.w)
    for apply in (model.apply, printed(model)):
        with pytest.raises(ValueError, match=f"gradient is refused, since .*{cause}"):
            jax.grad(lambda p, apply=apply: apply(p, model.buffers, x.numpy())[0].sum())(
                model.params
            )


@torch.library.custom_op("jaxnative_tests::cube", mutates_args=())
def cube(x: torch.Tensor, factor: float = 2.0) -> torch.Tensor:
    return x**3


cube.register_fake(lambda x, factor=2.0: torch.empty_like(x))
cube.register_autograd(
    lambda ctx, gradient: (gradient * ctx.saved_tensors[0], None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0] * inputs[1]),
)


def test_a_registered_operator_keeps_its_own_backward(monkeypatch):
    monkeypatch.setitem(REGISTERED, "jaxnative_tests.cube.default", lambda x, factor=2.0: x**3)
    module = Net(lambda self, x: cube(x * self.w))
    model = export.from_torch(module, rows(4))
    assert_follows(model, module, [rows(5)], apply=printed(model))


def test_a_parameter_is_one_weight_by_any_route():
    module = Net(None)
    held = {"rows": [module.w]}
    module.code = lambda self, x: module.layer(x) * held["rows"][0] + self.others[0] ** 2
    module.others = (module.layer.bias,)
    assert_follows(export.from_torch(module, rows(4)), module, [rows(5)], copies=False)


@pytest.mark.parametrize("route", ["module", "file"])
def test_a_tensor_in_a_parameters_memory_follows_it_and_has_no_gradient(route):
    module = Net(lambda self, x: self.layer(x) * self.column + x @ self.teacher)
    module.register_buffer("column", module.layer.weight.detach()[:, 1])
    module.teacher = nn.Parameter(module.layer.weight.data, requires_grad=False)
    program = torch.export.export(module, (rows(4),))
    model = through_file(program) if route == "file" else export.from_torch(module, rows(4))
    module.layer.weight.data.mul_(2)
    model.params["layer.weight"] *= 2
    assert_follows(model, module, [rows(4)], copies=False)


def test_two_parameters_in_one_memory_are_refused_unless_they_share_no_element():
    module = Net(lambda self, x: x @ self.left + self.right.sum())
    whole = torch.arange(12.0).reshape(3, 4)
    module.left, module.right = nn.Parameter(whole[:, :2]), nn.Parameter(whole[:, 2:])
    assert_follows(export.from_torch(module, rows(4)), module, [rows(4)], copies=False)
    module.right = nn.Parameter(whole[:, 1:3])
    with pytest.raises(ValueError, match="left and right share memory"):
        export.from_torch(module, rows(4))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_is_recomputed(use_reentrant):
    block = nn.Sequential(nn.Linear(3, 50), nn.Tanh(), nn.Linear(50, 3))
    module = Net(
        lambda self, x: checkpoint(self.block, x * self.w, use_reentrant=use_reentrant), block=block
    )
    model = export.from_torch(module, rows(4))
    for apply in (model.apply, printed(model)):
        assert_follows(model, module, [rows(7)], apply=apply)
        _, pull_back = jax.vjp(
            lambda p, apply=apply: apply(p, model.buffers, rows(7).numpy())[0], model.params
        )
        assert (7, 50) not in [x.shape for x in jax.tree.leaves(pull_back)]


class Square(Function):
    @staticmethod
    def forward(ctx, x):
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def exported(code, **options):
    return torch.export.export(Net(code), (rows(4),), **options)


LOSSY = {
    "Core ATen": lambda: exported(lambda self, x: x * self.w).run_decompositions(),
    "a custom autograd.Function": lambda: exported(lambda self, x: Square.apply(x * self.w)),
    "view_as": lambda: exported(lambda self, x: Scaled.apply(x * self.w, 1.0)),
    "mul.Tensor": lambda: exported(lambda self, x: Square.apply(x * self.w), strict=True),
    "reentrant checkpoint": lambda: exported(
        lambda self, x: checkpoint(self.layer, x * self.w, use_reentrant=True)
    ),
}


@pytest.mark.parametrize("convert", [export.from_torch, through_file], ids=["live", "file"])
@pytest.mark.parametrize("sign", LOSSY)
def test_a_program_that_lost_gradients_runs_and_is_differentiated_only_if_allowed(sign, convert):
    with quiet_torch():
        program, x = LOSSY[sign](), rows(4).numpy()

    def gradient(model):
        return jax.grad(lambda p: model.apply(p, model.buffers, x)[0].sum())(model.params)

    model = convert(program)
    assert_close(model(x), program.module()(rows(4)))
    with pytest.raises(ValueError, match=f"gradient is refused, since .*{sign}.*graph_gradient"):
        gradient(model)
    assert "w" in gradient(convert(program, allow="graph_gradient"))


def test_a_forward_that_calls_another_by_name_is_not_taken_for_a_function():
    class Shifted(nn.Linear):
        def forward(self, x):
            return super().forward(x + 1)

    module = nn.Sequential(Shifted(3, 2), nn.Sequential(nn.Tanh()))
    assert_follows(through_file(torch.export.export(module, (rows(4),))), module, [rows(4)])


def test_a_constant_in_a_hook_has_an_eager_gradient():
    module = Net(lambda self, x: x * self.w)
    module.w.register_hook(lambda gradient: gradient * torch.tensor([0.0, 1.0, 2.0]))
    model = export.from_torch(module, rows(4))
    grads = jax.grad(lambda p: model.apply(p, model.buffers, jnp.ones((4, 3)))[0].sum())(
        model.params
    )
    assert grads["w"].tolist() == [0, 4, 8]


def test_a_function_in_a_cond_keeps_its_gradient():
    def code(self, x):
        return torch.cond(x.sum() > 0, lambda x: Scaled.apply(x * 2, -2.0) * 1, torch.neg, (x,))

    for _ in range(2):  # Dynamo must not answer the second from a cache.
        model = export.from_torch(Net(code), rows(4))
        gradient = jax.vmap(jax.grad(lambda x, model=model: model(x).sum()))
        both = jnp.stack([jnp.ones((8, 3)), -jnp.ones((8, 3))])
        assert gradient(both)[:, 0, 0].tolist() == [-0.5, -1]


def test_the_gradient_of_a_function_in_a_loop_is_refused():
    def code(self, x):
        return torch._higher_order_ops.map(lambda row: Scaled.apply(row * 2, -2.0) * 1, x)

    model = export.from_torch(Net(code), rows(4))
    assert model(jnp.ones((4, 3))).sum() == 24
    with pytest.raises(ValueError, match="Scaled is applied in the body of a loop"):
        jax.grad(lambda x: model(x).sum())(jnp.ones((4, 3)))


def test_a_file_shows_a_function_whatever_its_caller_is_named():
    def forward(x):
        return checkpoint(torch.sin, x, use_reentrant=True)

    class Caller(torch.nn.Linear):
        def forward(self, x):
            return forward(super().forward(x))

    model = through_file(torch.export.export(Caller(3, 3), (rows(4),)))
    with pytest.raises(ValueError, match="ran in a reentrant checkpoint"):
        jax.grad(lambda x: model(x).sum())(jnp.ones((4, 3)))
