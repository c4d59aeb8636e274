"""What is true of an op beyond its schema. An op that is not listed has the defaults."""

import dataclasses
import enum
from typing import Any


class View(enum.Enum):
    """How a view's elements map to its input's, and so how a write to it is carried back."""

    SAME_ORDER = enum.auto()
    PERMUTATION = enum.auto()
    SLICE = enum.auto()
    """It has a ``_scatter`` op of the same arguments."""
    SUBSET = enum.auto()
    OVERLAPPING = enum.auto()
    """It may show one element in several places."""
    REINTERPRETATION = enum.auto()
    """It shows the same bytes as other numbers."""
    DETACHED = enum.auto()


class Copies(enum.Enum):
    """When an op that may return a view returns a copy."""

    NEVER = enum.auto()
    UNLESS_STRIDES_FIT = enum.auto()
    UNLESS_UNCHANGED = enum.auto()
    """It returns its input itself, if that has the dtype, device and layout asked for."""
    IF_IT_COMPUTES = enum.auto()
    """It is a view only for some arguments, as ``einsum`` is if it sums nothing."""


class Precision(enum.Enum):
    """The dtype that an op needs of its floating-point operands."""

    PROMOTED = enum.auto()
    LOWEST = enum.auto()
    """One for them all. These are the products, which autocast runs in half precision."""
    FULL = enum.auto()
    """It has no kernel for half precision."""


@dataclasses.dataclass(frozen=True)
class Facts:
    """The record of one op.

    Attributes:
        returns_input: Whether it returns its input itself where it has nothing to change.
        is_redundant: Whether it changes nothing if its result has its input's shape and dtype.
        conjugates: Whether it is a view that also conjugates.
        reads_storage: Whether its strides address the storage, and not the elements in order.
        draws_if: For an op that is random only by option, the arguments that must not be 0.
        updates_if: The argument that makes it write its running statistics.
        widens: Whether its result may be of another dtype than operands that are alike.
        bounds: The entry of ``bounds.FORMULAS`` for its integer results. Without one, a result
            that is computed from integers may be any integer.
    """

    view: View | None = None
    copies: Copies = Copies.NEVER
    returns_input: bool = False
    is_redundant: bool = False
    conjugates: bool = False
    reads_storage: bool = False
    draws_if: tuple[str, ...] = ()
    updates_if: str = ""
    widens: bool = False
    precision: Precision = Precision.PROMOTED
    bounds: str = ""


FACTS: dict[str, Facts] = {}
"""By the op's name in ``jaxnative.ops``."""


def _declare(names: str, **facts: Any) -> None:
    for name in names.split():
        FACTS[name] = dataclasses.replace(FACTS.get(name, Facts()), **facts)


def _views(names: str, view: View, **facts: Any) -> None:
    _declare(names, view=view, **{"bounds": "selection"} | facts)


_IDLE = {"returns_input": True, "is_redundant": True}

_views("squeeze unsqueeze unflatten", View.SAME_ORDER)
_views("alias view view_as unsafe_view", View.SAME_ORDER, is_redundant=True)
_views("positive resolve_conj resolve_neg", View.SAME_ORDER, **_IDLE)
_views("atleast_1d atleast_2d atleast_3d", View.SAME_ORDER, returns_input=True)
_views("reshape reshape_as", View.SAME_ORDER, copies=Copies.UNLESS_STRIDES_FIT, is_redundant=True)
_views("flatten", View.SAME_ORDER, copies=Copies.UNLESS_STRIDES_FIT, **_IDLE)
_views("ravel", View.SAME_ORDER, copies=Copies.UNLESS_UNCHANGED, is_redundant=True)
_views("contiguous to_dense", View.SAME_ORDER, copies=Copies.UNLESS_UNCHANGED, **_IDLE)
_views("to type_as", View.SAME_ORDER, copies=Copies.UNLESS_UNCHANGED, bounds="cast", **_IDLE)
_views("conj_physical", View.SAME_ORDER, copies=Copies.IF_IT_COMPUTES, returns_input=True)
_views("cartesian_prod", View.SAME_ORDER, copies=Copies.IF_IT_COMPUTES)
_views("sum_to_size", View.SAME_ORDER, copies=Copies.IF_IT_COMPUTES, bounds="sum", **_IDLE)
_views("einsum", View.SUBSET, copies=Copies.IF_IT_COMPUTES, bounds="")
_views(
    "dropout feature_dropout alpha_dropout feature_alpha_dropout",
    View.SAME_ORDER,
    draws_if=("p", "train"),
    **_IDLE,
)
_views("t T mT transpose swapaxes swapdims permute movedim moveaxis", View.PERMUTATION)
_views("conj adjoint mH H", View.PERMUTATION, conjugates=True)
_declare("conj", returns_input=True)
_views("select", View.SLICE)
_views("slice", View.SLICE, is_redundant=True)
_views("narrow diagonal linalg_diagonal unbind chunk split split_with_sizes", View.SUBSET)
_views("tensor_split hsplit vsplit dsplit", View.SUBSET)
_views("unsafe_chunk unsafe_split unsafe_split_with_sizes", View.SUBSET)
_views("expand expand_as broadcast_to", View.OVERLAPPING, is_redundant=True)
_views("broadcast_tensors", View.OVERLAPPING, returns_input=True)
_views("meshgrid unfold as_strided", View.OVERLAPPING)
_views("view_as_real view_as_complex imag", View.REINTERPRETATION)
_views("real", View.REINTERPRETATION, **_IDLE)
_views("detach", View.DETACHED)

_declare("clone fresh alias_copy to_copy cast", is_redundant=True, bounds="cast")
_declare("as_strided as_strided_copy as_strided_scatter reshape_alias_copy", reads_storage=True)

_declare("native_dropout", draws_if=("p", "train"))
_declare("lstm gru rnn_tanh rnn_relu", draws_if=("dropout", "train"))
_declare("scaled_dot_product_attention triton_scaled_dot_attention", draws_if=("dropout_p",))
_declare("rrelu rrelu_with_noise_functional", draws_if=("training",))

# Only some of their schemas say that they write.
_declare("batch_norm native_batch_norm native_batch_norm_legit", updates_if="training")
_declare("instance_norm", updates_if="use_input_stats")

_declare(
    """eq ne lt le gt ge less less_equal greater greater_equal not_equal logical_and logical_or
    logical_xor logical_not cumsum cumprod float_power ldexp""",
    widens=True,
)

_declare(
    """conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution
    mm bmm addmm addbmm baddbmm grouped_mm mv addmv addr matmul linear bilinear einsum tensordot
    linalg_matmul linalg_vecdot linalg_multi_dot prelu scaled_dot_product_attention
    native_multi_head_attention triton_multi_head_attention triton_scaled_dot_attention
    lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell grouped_product""",
    precision=Precision.LOWEST,
)
_declare("stft istft polar complex view_as_complex cdist pdist ctc_loss", precision=Precision.FULL)

_declare(
    """cat concat concatenate stack hstack vstack dstack column_stack row_stack block_diag
    where masked_fill masked_scatter copy fill fill_diagonal zero flip fliplr flipud rot90 roll
    repeat tile pad constant_pad_nd tril triu diag diag_embed diagflat index index_select gather
    take take_along_dim embedding index_copy index_fill select_scatter slice_scatter
    diagonal_scatter as_strided_copy as_strided_scatter storage amax amin aminmax msort relu
    floor ceil round trunc zeros zeros_like new_zeros empty empty_like new_empty full full_like
    new_full scalar_tensor nan_unless with_gradient_of cat_padded fill_padding positions
    reshape_padded resize_padding slice_padded""",
    bounds="selection",
)
_declare("ones ones_like new_ones eye one_hot sign sgn", bounds="unit")
_declare(
    """argmax argmin argsort count_nonzero searchsorted bucketize nonzero nonzero_static
    tril_indices triu_indices randperm multinomial""",
    bounds="position",
)
_declare("sort topk median mode kthvalue cummax cummin repeat_interleave", bounds="or_position")
_declare("unique_dim unique_dim_consecutive", bounds="or_position")
_declare("scatter index_put put", bounds="replacement")
_declare("scatter_add index_add", bounds="scatter")
_declare("sum nansum cumsum", bounds="sum")
_declare("add", bounds="addition")
_declare("sub subtract", bounds="subtraction")
_declare("rsub", bounds="reversed_subtraction")
_declare("mul multiply", bounds="product")
_declare("neg negative abs absolute bitwise_not bitwise_right_shift", bounds="magnitude")
_declare("div divide floor_divide", bounds="magnitude")
_declare("remainder fmod", bounds="remainder")
_declare("bitwise_or bitwise_xor", bounds="bits")
_declare("bitwise_and", bounds="mask")
_declare("clamp clip clamp_min clamp_max", bounds="clamp")
_declare("min minimum", bounds="minimum")
_declare("max maximum", bounds="maximum")
_declare("arange randint randint_like", bounds="between")
_declare("constant", bounds="literal")


def facts_of(op: str) -> Facts:
    if op not in FACTS and op.startswith(("linalg_", "fft_")):
        return Facts(precision=Precision.FULL)
    return FACTS.get(op, Facts())
