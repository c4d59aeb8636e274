"""``torch.nn.init``, with a key first where a function is random."""
