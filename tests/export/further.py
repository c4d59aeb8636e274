"""Tasks, options and corners of torch.nn that neither the zoo nor the sweep has."""

import torch
import transformers
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from tests.export.zoo import (
    BOTH_HALVES,
    TEXT,
    VISION,
    VOCABULARY,
    ZOO,
    Entry,
    hugging_face,
    images,
    prompt,
    sequences,
    square_images,
    text,
    tokens,
)


def labelled(inputs):
    def with_labels(*sizes):
        given = inputs(*sizes)
        return given | {"labels": given["input_ids"].where(given["attention_mask"] == 1, -100)}

    return with_labels


def checkpointing_llama():
    module = ZOO["llama"].build()
    module.gradient_checkpointing_enable()
    return module


def detr():
    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=3, **BOTH_HALVES)
    return transformers.DetrForObjectDetection(config)


class Variadic(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 4)

    def forward(self, *args, **kwargs):
        return self.layer(torch.cat([*args, *kwargs.values()], 1))


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(6, 6), nn.GELU())

    def forward(self, input):
        return checkpoint(self.block, input, use_reentrant=False) + input


class Adapted(nn.Linear):
    """A frozen layer with a low-rank update."""

    def __init__(self):
        super().__init__(6, 4)
        self.requires_grad_(False)
        self.down, self.up = nn.Parameter(torch.randn(2, 6)), nn.Parameter(torch.zeros(4, 2))

    def forward(self, input):
        return super().forward(input) + input @ self.down.T @ self.up.T


def attention(batch, length):
    return {
        "query": torch.randn(length + 3, batch, 8),
        "key": torch.randn(length, batch, 4),
        "value": torch.randn(length, batch, 6),
        "key_padding_mask": text(batch, length)["attention_mask"] == 0,
    }


def bags(batch, length):
    return {"input": tokens(batch, length).ravel(), "offsets": torch.arange(batch) * (length - 1)}


def signals(batch, length):
    return {"input": torch.randn(batch, 3, 4 * length)}


def layers(inputs, *makers):
    return Entry(lambda: nn.Sequential(*(make() for make in makers)), inputs)


FURTHER = {
    "falcon": hugging_face("FalconForCausalLM", prompt, **TEXT, alibi=True),
    "deberta": hugging_face(
        "DebertaV2ForSequenceClassification",
        text,
        **dict(TEXT, relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=4),
        pooler_hidden_size=16,
    ),
    "distilbert": hugging_face("DistilBertForQuestionAnswering", text, **TEXT, hidden_dim=24),
    "beit": hugging_face("BeitModel", square_images(16), **VISION, use_relative_position_bias=True),
    "dinov2": hugging_face("Dinov2Model", square_images(24), **VISION),
    "detr": Entry(detr, images),
    "segformer": hugging_face(
        "SegformerForSemanticSegmentation",
        images,
        **dict(num_encoder_blocks=2, depths=[1, 1], sr_ratios=[2, 1], hidden_sizes=[4, 8]),
        **dict(num_attention_heads=[1, 2], decoder_hidden_size=8),
    ),
    "videomae": hugging_face(
        "VideoMAEForVideoClassification",
        lambda batch, _: {"pixel_values": torch.randn(batch, 4, 3, 16, 16)},
        **dict(VISION, num_frames=4),
    ),
    "patchtst": hugging_face(
        "PatchTSTForPrediction",
        lambda batch, _: {"past_values": torch.randn(batch, 12, 2)},
        **dict(num_input_channels=2, context_length=12, patch_length=4, patch_stride=2),
        **dict(d_model=8, num_hidden_layers=1, ffn_dim=8),
    ),
    "gpt2_loss": ZOO["gpt2"]._replace(inputs=labelled(prompt)),
    "bert_loss": ZOO["bert"]._replace(inputs=labelled(text)),
    "t5_loss": hugging_face(
        "T5ForConditionalGeneration",
        labelled(prompt),
        **dict(vocab_size=VOCABULARY, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2),
        decoder_start_token_id=0,
    ),
    "llama_checkpointed": Entry(checkpointing_llama, prompt),
    "checkpointed": Entry(Checkpointed, sequences),
    "variadic": Entry(
        Variadic, lambda batch, _: {"a": torch.randn(batch, 2), "b": torch.randn(batch, 4)}
    ),
    "adapted": Entry(Adapted, sequences),
    "attention": Entry(lambda: nn.MultiheadAttention(8, 2, 0.1, kdim=4, vdim=6), attention),
    "embedding_bag": Entry(lambda: nn.EmbeddingBag(VOCABULARY, 4, padding_idx=5), bags),
    "spectral_norm": layers(
        sequences,
        lambda: parametrizations.spectral_norm(nn.Linear(6, 4)),
        lambda: nn.utils.spectral_norm(nn.Linear(4, 3)),
    ),
    "weight_norm": layers(
        signals,
        lambda: parametrizations.weight_norm(nn.Conv1d(3, 4, 3, padding_mode="reflect", padding=1)),
        lambda: nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
        nn.PReLU,
    ),
    "orthogonal": layers(sequences, lambda: parametrizations.orthogonal(nn.Linear(6, 4))),
    "projected_lstm": Entry(lambda: nn.LSTM(6, 8, proj_size=3, batch_first=True), sequences),
}
