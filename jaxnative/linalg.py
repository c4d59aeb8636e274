"""``torch.linalg``. Each ``linalg.x`` is ``ops.linalg_x``, and ``LinAlgError`` is NumPy's."""

from numpy.linalg import LinAlgError

from jaxnative.ops import linalg_cholesky as cholesky
from jaxnative.ops import linalg_cholesky_ex as cholesky_ex
from jaxnative.ops import linalg_cond as cond
from jaxnative.ops import linalg_cross as cross
from jaxnative.ops import linalg_det as det
from jaxnative.ops import linalg_diagonal as diagonal
from jaxnative.ops import linalg_eig as eig
from jaxnative.ops import linalg_eigh as eigh
from jaxnative.ops import linalg_eigvals as eigvals
from jaxnative.ops import linalg_eigvalsh as eigvalsh
from jaxnative.ops import linalg_householder_product as householder_product
from jaxnative.ops import linalg_inv as inv
from jaxnative.ops import linalg_inv_ex as inv_ex
from jaxnative.ops import linalg_lstsq as lstsq
from jaxnative.ops import linalg_lu as lu
from jaxnative.ops import linalg_lu_factor as lu_factor
from jaxnative.ops import linalg_lu_factor_ex as lu_factor_ex
from jaxnative.ops import linalg_lu_solve as lu_solve
from jaxnative.ops import linalg_matmul as matmul
from jaxnative.ops import linalg_matrix_exp as matrix_exp
from jaxnative.ops import linalg_matrix_norm as matrix_norm
from jaxnative.ops import linalg_matrix_power as matrix_power
from jaxnative.ops import linalg_matrix_rank as matrix_rank
from jaxnative.ops import linalg_multi_dot as multi_dot
from jaxnative.ops import linalg_norm as norm
from jaxnative.ops import linalg_pinv as pinv
from jaxnative.ops import linalg_qr as qr
from jaxnative.ops import linalg_slogdet as slogdet
from jaxnative.ops import linalg_solve as solve
from jaxnative.ops import linalg_solve_ex as solve_ex
from jaxnative.ops import linalg_solve_triangular as solve_triangular
from jaxnative.ops import linalg_svd as svd
from jaxnative.ops import linalg_svdvals as svdvals
from jaxnative.ops import linalg_tensorinv as tensorinv
from jaxnative.ops import linalg_tensorsolve as tensorsolve
from jaxnative.ops import linalg_vander as vander
from jaxnative.ops import linalg_vecdot as vecdot
from jaxnative.ops import linalg_vector_norm as vector_norm

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]
