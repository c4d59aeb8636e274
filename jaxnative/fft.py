"""``torch.fft``: discrete Fourier transforms. Each ``name`` is ``ops.fft_name``."""

from jaxnative.ops import fft_fft as fft
from jaxnative.ops import fft_fft2 as fft2
from jaxnative.ops import fft_fftfreq as fftfreq
from jaxnative.ops import fft_fftn as fftn
from jaxnative.ops import fft_fftshift as fftshift
from jaxnative.ops import fft_hfft as hfft
from jaxnative.ops import fft_hfft2 as hfft2
from jaxnative.ops import fft_hfftn as hfftn
from jaxnative.ops import fft_ifft as ifft
from jaxnative.ops import fft_ifft2 as ifft2
from jaxnative.ops import fft_ifftn as ifftn
from jaxnative.ops import fft_ifftshift as ifftshift
from jaxnative.ops import fft_ihfft as ihfft
from jaxnative.ops import fft_ihfft2 as ihfft2
from jaxnative.ops import fft_ihfftn as ihfftn
from jaxnative.ops import fft_irfft as irfft
from jaxnative.ops import fft_irfft2 as irfft2
from jaxnative.ops import fft_irfftn as irfftn
from jaxnative.ops import fft_rfft as rfft
from jaxnative.ops import fft_rfft2 as rfft2
from jaxnative.ops import fft_rfftfreq as rfftfreq
from jaxnative.ops import fft_rfftn as rfftn

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]
