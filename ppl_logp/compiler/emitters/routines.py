"""The emitter of each routine, by its type. Scans become loops, and Python's routines are called back."""

from typing import Any

from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg.factorisations import CholeskyEmitter, LUEmitter, SymmetricEigenEmitter
from ppl_logp.compiler.emitters.linalg.product import (
    CrossCorrelationEmitter,
    MatrixExponentialEmitter,
    Product,
    ProductEmitter,
)
from ppl_logp.compiler.emitters.linalg.triangular import InverseFromFactorEmitter, TriangularSolveEmitter
from ppl_logp.compiler.emitters.sorting import ArgSortEmitter
from ppl_logp.compiler.linalg.cholesky import Cholesky
from ppl_logp.compiler.linalg.convolution import CrossCorrelation
from ppl_logp.compiler.linalg.eigen import SymmetricEigen
from ppl_logp.compiler.linalg.exponential import MatrixExponential
from ppl_logp.compiler.linalg.gaussian import InverseFromFactor
from ppl_logp.compiler.linalg.lu import LU
from ppl_logp.compiler.linalg.triangular import TriangularSolve
from ppl_logp.compiler.tensor.ordering import ArgSort
from ppl_logp.compiler.tensor.routine import Routine

__all__ = ["EMITTERS"]

EMITTERS: dict[type[Routine], type[Emitter[Any]]] = {
    ArgSort: ArgSortEmitter,
    Cholesky: CholeskyEmitter,
    CrossCorrelation: CrossCorrelationEmitter,
    InverseFromFactor: InverseFromFactorEmitter,
    LU: LUEmitter,
    MatrixExponential: MatrixExponentialEmitter,
    Product: ProductEmitter,
    SymmetricEigen: SymmetricEigenEmitter,
    TriangularSolve: TriangularSolveEmitter,
}
