"""The module of ``torch_2_9.pt2``. Run with PyTorch 2.9, this writes that file."""

from pathlib import Path

import torch
from torch import nn

PATH = Path(__file__).with_name("torch_2_9.pt2")


class Tagger(nn.Module):
    """With a tied weight, a buffer, a constant and a write."""

    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.head = (
            nn.Embedding(9, 4),
            nn.BatchNorm1d(4),
            nn.Linear(4, 9),
        )
        self.head.weight, self.scale = self.embedding.weight, torch.arange(4.0)

    def forward(self, ids):
        x = self.embedding(ids) * self.scale
        x[:, 0] = 1
        x = nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        return {"tags": self.head(self.norm(x.mT).mT.relu())}


def tagger():
    module = Tagger().eval()
    for parameter in module.parameters():
        parameter.data = torch.arange(parameter.numel()).sin().reshape(parameter.shape)
    return module


if __name__ == "__main__":
    free = [dict.fromkeys((0, 1), torch.export.Dim.AUTO)]
    program = torch.export.export(tagger(), (torch.ones(2, 5).long(),), dynamic_shapes=free)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It has the writer's paths.
    torch.export.save(program, PATH)
