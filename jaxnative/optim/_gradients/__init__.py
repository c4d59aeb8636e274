"""The joint norm of all gradients, and clipping."""
