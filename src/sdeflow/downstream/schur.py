"""The leading Schur vectors of a sparse transition matrix.

CellRank computes them with PETSc and SLEPc, or else from a dense matrix: 58 GB at 85,000 cells. SciPy's ARPACK finds
the same invariant subspace.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.linalg import LinearOperator, eigs

N_EXTRA_EIGENVALUES = 4  # without these, ARPACK can skip one of several close eigenvalues
MIN_KRYLOV_VECTORS = 60


def compute_schur_vectors(transitions: csr_matrix, n_vectors: int) -> NDArray:
    """Return a basis X (cells, m) of the invariant subspace of the m eigenvalues with the largest real part.

    XᵀX = cells · I, and the first column is 1, as GPCCA requires. m is `n_vectors`, or one more if that would split a
    complex conjugate pair.
    """
    n_cells, n_eigenvalues = transitions.shape[0], n_vectors + N_EXTRA_EIGENVALUES

    def multiply_deflated(vector: NDArray) -> NDArray:
        # Deflate the constant eigenvector, which would mix with the others if the graph is disconnected.
        product = transitions @ vector
        return product - product.mean()

    values, vectors = eigs(
        LinearOperator(transitions.shape, multiply_deflated, dtype=float),
        n_eigenvalues,
        which="LR",
        ncv=min(max(4 * n_eigenvalues, MIN_KRYLOV_VECTORS), n_cells),
        v0=np.random.default_rng(0).normal(size=n_cells),
        tol=1e-12,
    )
    columns = [np.ones(n_cells)]
    for index in np.argsort(-values.real, kind="stable"):
        value, vector = values[index], vectors[:, index]
        if len(columns) < n_vectors and value.imag >= 0:
            columns += [vector.real, vector.imag] if value.imag else [vector.real]
    basis = np.linalg.qr(np.column_stack(columns))[0] * np.sqrt(n_cells)
    basis[:, 0] = 1
    return basis
