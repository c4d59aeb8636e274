"""The samples that PyTorch's own export fails on, by the op's name and with the cause."""

import re

# By a pattern for the error's type and message, the ops that may meet it.
FAILURES = {
    # Their Python code, or the shapes of their results, read values.
    "DataDependent|DynamicOutputShape": """allclose corrcoef cov equal gru linalg.lstsq
        linalg.lstsq.grad_oriented nn.functional.ctc_loss nn.functional.gaussian_nll_loss
        nn.functional.one_hot nn.init.trunc_normal_""",
}
# For some options, the shapes that PyTorch infers for these are not those that its kernels give.
WRONG_SHAPES = {"weight_norm_interface"}


def is_listed(name, error):
    text = f"{type(error).__name__}: {error}"
    return any(
        name in names.split() and re.search(cause, text) for cause, names in FAILURES.items()
    )
