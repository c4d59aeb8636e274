"""How far two Fourier transforms may differ."""

import torch

from tests.harness.samples import ALL_DTYPES

# A transform's error is relative to its largest terms. Those reach several hundred, where an ulp
# is 3e-5, so an element in which they cancel cannot meet the default of 1e-5 in either library.
SPECTRA = dict.fromkeys(set(ALL_DTYPES) - {torch.float64, torch.complex128}, (1.3e-6, 1e-4))
