"""Has Hugging Face's Trainer and Lightning write the checkpoints in ``written/``.

Run it as ``python -m tests.interop.trainers``, with accelerate and lightning installed. The files
there are from transformers 5.27.1, accelerate 1.16.0, lightning 2.6.6 and torch 2.13.0.
"""

import shutil
import tempfile
from pathlib import Path

import torch
import transformers

WRITTEN = Path(__file__).with_name("written")
SAVED_AT, STEPS, WARM_UP, STEPS_IN_EPOCH = 6, 12, 8, 3
TOKENS = torch.arange(32).reshape(8, 4) ** 2 // 3 % 11
INPUTS = torch.arange(32.0).reshape(8, 4).sin()


def gpt2():
    sizes = {"vocab_size": 11, "n_positions": 4, "n_embd": 8, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    return transformers.GPT2LMHeadModel(config)


def write_with_trainer(folder):
    """Every step sees all of ``TOKENS``."""
    options = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        save_steps=SAVED_AT,
        warmup_steps=WARM_UP,
        learning_rate=0.01,
        weight_decay=0.1,
        adam_epsilon=1e-6,
        use_cpu=True,
        report_to=[],
    )
    rows = [{"input_ids": row, "labels": row} for row in TOKENS]
    transformers.Trainer(gpt2(), options, train_dataset=rows).train()
    (WRITTEN / "trainer").mkdir(parents=True, exist_ok=True)
    for name in ("model.safetensors", "optimizer.pt", "scheduler.pt"):
        shutil.copy(folder / f"checkpoint-{SAVED_AT}" / name, WRITTEN / "trainer")
    last = folder / f"checkpoint-{STEPS}" / "model.safetensors"
    shutil.copy(last, WRITTEN / "trainer" / "last.safetensors")


def write_with_lightning(folder):
    """Every step sees all of ``INPUTS``, and the scheduler advances once an epoch."""
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(4, 2)

        def training_step(self, inputs):
            return (self.net(inputs) - 1).square().mean()

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9, weight_decay=0.01)
            return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)]

    class SaveEachEpoch(lightning.Callback):
        def on_train_epoch_end(self, trainer, module):
            trainer.save_checkpoint(folder / f"{trainer.global_step}.ckpt")

    trainer = lightning.Trainer(
        max_epochs=STEPS // STEPS_IN_EPOCH,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        callbacks=[SaveEachEpoch()],
    )
    trainer.fit(Regression(), torch.utils.data.DataLoader([INPUTS] * STEPS_IN_EPOCH, None))
    (WRITTEN / "lightning").mkdir(parents=True, exist_ok=True)
    shutil.copy(folder / f"{SAVED_AT}.ckpt", WRITTEN / "lightning" / "saved.ckpt")
    shutil.copy(folder / f"{STEPS}.ckpt", WRITTEN / "lightning" / "last.ckpt")


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        write_with_trainer(Path(scratch))
        write_with_lightning(Path(scratch))
