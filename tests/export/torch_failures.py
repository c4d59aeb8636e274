"""The samples that PyTorch's own export fails on, by the op's name and with the cause."""

import re

# By a pattern for the error's type and message, the ops that may meet it.
FAILURES = {
    # Their Python code, or the shapes of their results, read values.
    "DataDependent|DynamicOutputShape": """allclose corrcoef cov equal gru linalg.lstsq
        linalg.lstsq.grad_oriented nn.functional.ctc_loss nn.functional.gaussian_nll_loss
        nn.functional.one_hot nn.init.trunc_normal_""",
    r"DynamicOutputShape.*\.out": "masked_select nonzero",
    # They have no kernel that infers shapes.
    "UnsupportedOperatorException": """binomial dirichlet_grad geqrf histogram histogramdd
        histogramdd_bin_edges histogramdd_from_bin_cts histogramdd_from_bin_tensors
        sample_dirichlet standard_gamma_grad fake_quantize_per_tensor_affine
        fake_quantize_per_channel_affine fake_quantize_learnable_per_tensor_affine
        fake_quantize_learnable_per_channel_affine""",
    # PyTorch refuses these writes when it runs them, too.
    "more than one element of the written-to": """broadcast_tensors broadcast_to expand expand_as
        meshgrid.list_of_tensors meshgrid.variadic_tensors""",
    "requires dtype Double": "float_power",
    # Faults of its tracer, its decompositions and its file format.
    "IndexError: list index": "as_strided as_strided.partial_views unsqueeze",
    "tried to directly modify sizes": "resize_ resize_as_",
    "expected to have an entirely functional graph": "nn.functional.affine_grid",
    "Failed serializing node ceil": "nn.init.sparse_",
}
# For some options, the shapes that PyTorch infers for these are not those that its kernels give.
WRONG_SHAPES = {"unique", "unique_consecutive", "weight_norm_interface"}


def is_listed(name, error):
    text = f"{type(error).__name__}: {error}"
    return any(
        name in names.split() and re.search(cause, text) for cause, names in FAILURES.items()
    )
