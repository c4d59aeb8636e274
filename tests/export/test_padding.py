"""Sizes that depend on values."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from jaxnative import export
from jaxnative.export import runtime
from jaxnative.export._ir.graph import leaves
from tests.export import selecting
from tests.export.conversion import ROUTES, Net, assert_close, loss_of, printed, rows
from tests.export.selecting import OF_ALL_ROWS, OF_MODULES, OF_SELECTED_ROWS, OF_SEVERAL_ROWS


def batch(signs, seed=0, *, spoiled=False):
    """A row for each sign, which is that of its first element. ``spoiled`` ruins the negative."""
    x = rows(len(signs), seed)
    x[:, 0] = x[:, 0].abs() * torch.tensor([1 if sign == "+" else -1 for sign in signs])
    if spoiled:
        x[x[:, 0] < 0, 1:] = torch.tensor([torch.nan, torch.inf])
    return x


def batches_for(table):
    patterns = ["-++-++", "++++++", *["------", "---+--"] * (table is not OF_SEVERAL_ROWS)]
    return [batch(x, seed, spoiled=table is not OF_ALL_ROWS) for seed, x in enumerate(patterns)]


def net_of(functions):
    def code(self, x):
        mask = x[:, 0] > 0
        return leaves([function(self, x, mask) for function in functions])

    return Net(code, buffers={"mean": torch.zeros(3), "var": torch.ones(3)})


def trimmed(outputs):
    return [y.trim() if isinstance(y, runtime.Padded) else y for y in outputs]


def assert_selects_alike(model, module, batches, apply=None):
    """Outputs, buffers and gradients under jit."""

    def loss(params, x):
        outputs, buffers = (apply or model.apply)(params, model.buffers, x)
        arrays = [y.array if isinstance(y, runtime.Padded) else y for y in outputs]
        return loss_of(arrays) + 0.0, (outputs, buffers)

    step = jax.jit(jax.grad(loss, (0, 1), has_aux=True))
    for x in batches:
        (gradients, of_input), (outputs, buffers) = step(model.params, x.numpy())
        twin, x, note = copy.deepcopy(module), x.clone().requires_grad_(), str(x[:, 0] > 0)
        wanted = list(map(torch.as_tensor, twin(x * 1)))
        assert_close(trimmed(outputs), [y.detach() for y in wanted], note)
        (
            loss_of(wanted) + 0 * (x.nan_to_num().sum() + sum(map(torch.sum, twin.parameters())))
        ).backward()
        assert_close(of_input, x.grad, note)
        for name, gradient in gradients.items():
            assert_close(gradient, twin.get_parameter(name).grad, f"{name} {note}")
        for name in model.written:
            assert_close(buffers[name], twin.get_buffer(name), f"{name} {note}")


TABLES = (OF_SELECTED_ROWS, OF_ALL_ROWS, OF_SEVERAL_ROWS, OF_MODULES)
GROUPS = {name: table for table in TABLES for name in table}
EXAMPLE = (batch("+-+-+"),)
FREE_BATCH = [({0: torch.export.Dim.AUTO},)]
EVERYDAY = [
    OF_SELECTED_ROWS["losses"][0],
    OF_SELECTED_ROWS["counts"][0],
    OF_ALL_ROWS["groups"][0],
    selecting.add_in_place,
    selecting.sorted_experts,
    lambda self, x, mask: self.layer(x[mask]).abs().log(),
]


@pytest.mark.parametrize("group", GROUPS)
def test_values_and_gradients_whatever_is_selected(group, exhaustive):
    functions, batches = GROUPS[group][group], batches_for(GROUPS[group])
    module = net_of(functions if exhaustive else functions[::3])
    model = export.from_torch(module, EXAMPLE)
    assert_selects_alike(model, module, batches)
    if exhaustive:
        assert_selects_alike(model, module, batches, printed(model))
        with jax.enable_x64(True):
            assert_selects_alike(model, module, batches[:1])


@pytest.mark.parametrize("route", ROUTES)
def test_a_program_or_a_file_and_its_source(route, exhaustive):
    if route != "file" and not exhaustive:
        pytest.skip("runs only with --exhaustive")
    module = net_of(EVERYDAY)
    model = ROUTES[route](torch.export.export(module, EXAMPLE, dynamic_shapes=FREE_BATCH))
    assert_selects_alike(model, module, batches_for(OF_ALL_ROWS), printed(model))


def test_an_output_is_exact_in_an_eager_call_and_padded_under_a_transform():
    module = Net(lambda self, x: self.layer(x[x[:, 0] > 0]))
    model, batches = export.from_torch(module, EXAMPLE), [batch("-+-+"), batch("----")]
    for x in batches:
        assert_close(model(x.numpy()), module(x).detach())
    assert_close(
        printed(model)(model.params, {}, batches[0].numpy())[0], module(batches[0]).detach()
    )
    both = jax.vmap(model)(torch.stack(batches).numpy())
    assert both.lengths[0].tolist() == [2, 0]
    with pytest.raises(ValueError, match="trim each"):
        both.trim()
    first = jax.tree.map(lambda x: x[0], both)
    assert_close(first.trim(), module(batches[0]).detach())
    assert first.mask[:, 0].tolist() == [True, True, False, False]
    assert not first.array[2:].any()
    with pytest.raises(TypeError, match="Padded"):
        jax.jit(lambda x: jnp.mean(model(x)))(batches[0].numpy())


@pytest.mark.parametrize(
    ("code", "good", "bad", "error"),
    [
        (lambda x: (x[x[:, 0] > 0] * x[x[:, 0] < 0]).sum(), "+-+-", "+++--", "does not fit"),
        (lambda x: x[x[:, 0] > 0].max(), "-+--", "----", "none is selected"),
        (lambda x: x[x[:, 0] > 0][torch.tensor([2])], "++-+", "+--+", "2 is out of range"),
        (lambda x: x[(x[:, 0] > 0).nonzero().squeeze()].sum(0), "++--", "+---", "squeeze"),
        (lambda x: selecting.write(x, x[:, 0] > 0, x[x[:, 0] < 0]), "+-+-", "++---", "not fit"),
    ],
)
def test_what_does_not_fit_raises_or_gives_nan(code, good, bad, error):
    model = export.from_torch(Net(lambda self, x: code(x)), EXAMPLE)
    assert_close(model(batch(good).numpy()), code(batch(good)))
    with pytest.raises((ValueError, IndexError), match=error):
        model(batch(bad).numpy())
    assert np.isnan(jax.jit(model)(batch(bad).numpy())).all()


def test_a_stated_bound_is_the_size_that_is_computed_at():
    def code(self, x):
        chosen = x[x[:, 0] > 0]
        torch._check(chosen.shape[0] <= 2)
        return chosen * 2

    model = export.from_torch(Net(code), EXAMPLE)
    assert jax.eval_shape(model, batch("+-----").numpy()).array.shape == (2, 3)
    with pytest.raises(ValueError, match="past its bound"):
        model(batch("+++---").numpy())


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (lambda x: x[x[:, 0] > 0].roll(1, 0), r"aten.roll.default .*padding.py:\d+: the axis"),
        (lambda x: x[x[:, 0] > 0].trace(), r"aten.trace.default .*padding.py:\d+: it cannot take"),
        (lambda x: torch.arange(x.long().max().item()), "no evident bound; state one"),
    ],
)
def test_what_has_no_rule_or_no_bound_is_refused_by_name_and_line(code, error):
    with pytest.raises(ValueError, match=error):
        export.from_torch(Net(lambda self, x: code(x)), EXAMPLE)


@pytest.mark.parametrize(
    ("layer", "is_sorted"),
    [
        (lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2), False),
        (lambda: nn.GRU(3, 2), True),
        (lambda: nn.RNN(3, 2, nonlinearity="relu"), False),
    ],
)
def test_packed_sequences(layer, is_sorted, exhaustive):
    if not exhaustive and not isinstance(layer(), nn.LSTM):
        pytest.skip("runs only with --exhaustive")

    def code(self, x):
        steps, lengths = self.layer(x), (x[..., 0] > 0).sum(1)
        packed = pack_padded_sequence(steps, lengths, batch_first=True, enforce_sorted=is_sorted)
        given = [x[None, :, 0, 1:]] * (not isinstance(self.rnn, nn.LSTM))
        output, state = self.rnn(packed, *given)
        whole = pad_packed_sequence(output, padding_value=-2.0, total_length=x.shape[1])[0]
        return leaves([*pad_packed_sequence(output, batch_first=True), whole, output.data, state])

    def sequences(*patterns):
        return torch.stack([batch(signs, seed) for seed, signs in enumerate(patterns)])

    module = Net(code, rnn=layer())
    model = export.from_torch(module, (sequences("++-", "+--"),))
    batches = [sequences("++++", "+++-", "+---"), sequences("++--", "++--", "+---")]
    batches += [sequences("+---", "+++-", "++--")] * (not is_sorted)
    assert_selects_alike(model, module, batches)
    with pytest.raises(ValueError, match="decreasing order" if is_sorted else "from 1 to"):
        model(sequences("+---", "++++", "+---" if is_sorted else "----").numpy())


def test_llava_takes_as_many_image_tokens_as_its_images_give():
    small = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    small["num_attention_heads"] = 2
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**small, image_size=4, patch_size=2),
        text_config=transformers.LlamaConfig(**small, vocab_size=10),
        image_token_index=9,
    )
    module = transformers.LlavaForConditionalGeneration(config).eval()
    ids, pixels = torch.tensor([[1, 9, 9, 9, 9, 2], [9, 9, 9, 9, 3, 4]]), torch.rand(2, 3, 4, 4)
    model = export.from_torch(module, (ids, pixels), {"use_cache": False})
    ids = ids.flip(1)
    assert_close(model(ids.numpy(), pixels.numpy())["logits"], module(ids, pixels).logits.detach())
    with pytest.raises(ValueError, match=r"in model, .*a check on values failed"):
        model(ids.clamp(max=8).numpy(), pixels.numpy())


def test_batch_norm_has_the_statistics_of_the_selected_rows(only_if_exhaustive):
    module = Net(lambda self, x: [self.norm(self.layer(x[x[:, 0] > 0]))], norm=nn.BatchNorm1d(3))
    model = export.from_torch(module, EXAMPLE)
    assert_selects_alike(model, module, [batch("+-++-", spoiled=True), batch("-----")])
    with pytest.raises(ValueError, match="more than 1 value"):
        model(batch("+----").numpy())


def test_an_operator_that_is_given_a_number_checks_it():
    def code(self, x):
        return x.narrow(0, x[0, 0].long().item(), 2)

    model = export.from_torch(Net(code), (torch.ones(5, 3),))
    x = rows(5)
    for start in (0, 3):
        x[0, 0] = start
        assert_close(model(x.numpy()), code(None, x))
    x[0, 0] = 4
    with pytest.raises(ValueError, match=r"does not fit|past the end"):
        model(x.numpy())


def test_draws_are_among_the_selected_rows():
    def code(self, x):
        chosen = x[x[:, 0] > 0, 1]
        return chosen[torch.randperm(chosen.shape[0])], chosen[chosen.abs().multinomial(9, True)]

    x = batch("-++--+", spoiled=True).numpy()
    shuffled, drawn = export.from_torch(Net(code), EXAMPLE)(x, key=jax.random.key(0))
    assert sorted(shuffled.tolist()) == sorted(x[[1, 2, 5], 1].tolist())
    assert set(drawn.tolist()) <= set(shuffled.tolist())
