"""The emitter of each routine, by its type. Scans become loops, and Python's routines are called back."""

from typing import Any

from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg import factorisations, product
from ppl_logp.compiler.emitters.linalg.triangular import InverseFromFactorEmitter, TriangularSolveEmitter
from ppl_logp.compiler.emitters.sorting import ArgSortEmitter
from ppl_logp.compiler.linalg import cholesky, convolution, gaussian, general, spectral, triangular
from ppl_logp.compiler.tensor.ordering import ArgSort
from ppl_logp.compiler.tensor.routine import Routine

EMITTERS: dict[type[Routine], type[Emitter[Any]]] = {
    ArgSort: ArgSortEmitter,
    cholesky.Cholesky: factorisations.CholeskyEmitter,
    convolution.CrossCorrelation: product.CrossCorrelationEmitter,
    gaussian.InverseFromFactor: InverseFromFactorEmitter,
    general.LU: factorisations.LUEmitter,
    product.Product: product.ProductEmitter,
    spectral.MatrixExponential: product.MatrixExponentialEmitter,
    spectral.SymmetricEigen: factorisations.SymmetricEigenEmitter,
    triangular.TriangularSolve: TriangularSolveEmitter,
}
