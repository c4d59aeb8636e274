"""How far two sums of products may differ, as the fields of a row."""

import torch

# Terms of up to 81 are added in another order, so a sum that cancels differs by a few of their
# ulps, and one that is zero may have either sign.
SUMS = {
    "tolerance": dict.fromkeys((torch.float32, torch.complex64), (1e-5, 1e-4)),
    "signed_zeros": False,
}
