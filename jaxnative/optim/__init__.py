"""Adam, AdamW, loss scaling and gradient clipping over pytrees."""
