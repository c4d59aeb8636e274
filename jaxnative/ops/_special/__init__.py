"""The functions of ``torch.special``. Bools and integers give float32."""
