"""Checkpoints that other libraries wrote. ``trainers.py`` says how."""

import jax
import jax.numpy as jnp
import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.distributed import checkpoint
from torch.distributed.checkpoint import format_utils
from torch.distributed.checkpoint import state_dict as distributed

from jaxnative import interop, optim
from jaxnative.optim import lr_scheduler
from tests.harness import assert_matches, assert_refused
from tests.interop.trainers import (
    INPUTS,
    SAVED_AT,
    STEPS,
    STEPS_IN_EPOCH,
    TOKENS,
    WARM_UP,
    WRITTEN,
    gpt2,
)

TRAINER = WRITTEN / "trainer"
WITHIN = (0, 1e-5)


def trainers_model():
    """The model, and its parameters' names in Trainer's two groups."""
    model = gpt2()
    model.load_state_dict(load_file(TRAINER / "model.safetensors"), strict=False)
    named = dict(model.named_parameters())
    return model, [[name for name, x in named.items() if x.ndim == ndim] for ndim in (2, 1)]


def assert_ends_like_trainer(model, params, opt, state):
    """PyTorch gives the gradients, and the optimizer is ours."""
    step = jax.jit(lambda p, grads, s: opt.step(p, optim.clip_grad_norm(grads, 1.0)[0], s))
    for _ in range(SAVED_AT, STEPS):
        model.load_state_dict(interop.to_torch(params), strict=False)
        model.zero_grad()
        model(TOKENS, labels=TOKENS, num_items_in_batch=TOKENS.numel()).loss.backward()
        grads = {name: x.grad for name, x in model.named_parameters()}
        params, state = step(params, interop.from_torch(grads), state)
    assert_matches(params, load_file(TRAINER / "last.safetensors"), tolerance=WITHIN)


def test_trainers_files_are_read_by_name():
    def linear(step):
        return jnp.minimum(step / WARM_UP, (STEPS - step) / (STEPS - WARM_UP))

    model, (decayed, others) = trainers_model()
    params = interop.from_torch(load_file(TRAINER / "model.safetensors"))
    saved = torch.load(TRAINER / "optimizer.pt")
    count = torch.load(TRAINER / "scheduler.pt")["last_epoch"]
    assert_refused(interop.optimizer_from_torch, saved, params, keep_lr=True, match="pass names=")
    opt, state = interop.optimizer_from_torch(
        saved, params, decayed + others, scheduler=lr_scheduler.LambdaLR(linear), count=count
    )
    assert_ends_like_trainer(model, params, opt, state)


def test_trainers_files_are_loaded_in_pytorch_and_moved_as_a_run():
    model, groups = trainers_model()
    optimizer = torch.optim.AdamW([{"params": map(model.get_parameter, own)} for own in groups])
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, WARM_UP, STEPS)
    optimizer.load_state_dict(torch.load(TRAINER / "optimizer.pt"))
    parts = model, optimizer, scheduler
    assert_refused(interop.run_from_torch, *parts, steps=STEPS, match="but the scheduler 0")
    scheduler.load_state_dict(torch.load(TRAINER / "scheduler.pt"))
    run = interop.run_from_torch(*parts, steps=STEPS)
    assert_ends_like_trainer(model, run.params, run.opt, run.state)


def test_lightnings_file():
    saved, last = (torch.load(WRITTEN / "lightning" / f"{name}.ckpt") for name in ("saved", "last"))
    params, inputs = interop.from_torch((saved["state_dict"], INPUTS))
    opt, state = interop.optimizer_from_torch(
        saved["optimizer_states"][0],
        params,
        names=list(params),
        scheduler=lr_scheduler.CosineAnnealingLR(5, every=STEPS_IN_EPOCH),
        count=saved["global_step"],
    )

    def loss(params):
        return jnp.mean((inputs @ params["net.weight"].T + params["net.bias"] - 1) ** 2)

    step = jax.jit(lambda params, state: opt.step(params, jax.grad(loss)(params), state))
    for _ in range(SAVED_AT, STEPS):
        params, state = step(params, state)
    assert_matches(params, last["state_dict"], tolerance=WITHIN)
    written, expected = interop.optimizer_to_torch(opt, state), last["optimizer_states"][0]
    torch.testing.assert_close(written["state"], expected["state"])
    (record,) = expected["param_groups"]
    assert written["param_groups"] == [record | {"lr": pytest.approx(record["lr"])}]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize(("rule", "is_by_name"), [("AdamW", True), ("NAdam", False)])
def test_a_distributed_checkpoints_folder(rule, is_by_name, tmp_path):
    model = torch.nn.Linear(4, 2)
    optimizer = getattr(torch.optim, rule)(model.named_parameters(), lr=0.1)
    model(INPUTS).square().sum().backward()
    optimizer.step()
    by_name = distributed.get_optimizer_state_dict(model, optimizer)
    whole = {"model": model.state_dict(), "opt": by_name if is_by_name else optimizer.state_dict()}
    checkpoint.save(whole, checkpoint_id=tmp_path / "folder")
    format_utils.dcp_to_torch_save(tmp_path / "folder", tmp_path / "file")

    saved = torch.load(tmp_path / "file")
    params = interop.from_torch(saved["model"])
    opt, state = interop.optimizer_from_torch(saved["opt"], params)
    grads = interop.from_torch({name: x.grad for name, x in model.named_parameters()})
    params, state = opt.step(params, grads, state)
    optimizer.step()
    assert_matches(params, dict(model.state_dict()))

    fresh = getattr(torch.optim, rule)(model.named_parameters())
    if is_by_name:
        distributed.set_optimizer_state_dict(model, fresh, interop.optimizer_to_torch(opt, state))
    else:
        fresh.load_state_dict(interop.optimizer_to_torch(opt, state))
    torch.testing.assert_close(fresh.state_dict()["state"], optimizer.state_dict()["state"])
