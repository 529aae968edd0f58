"""The emitter of each routine, by its type. Scans become loops, and Python's routines are called back."""

from typing import Any

from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg import factorisations, product
from ppl_logp.compiler.emitters.linalg.cholesky import CholeskyEmitter, CholeskyPullbackEmitter
from ppl_logp.compiler.emitters.linalg.circuit import CircuitEmitter, CircuitPullbackEmitter
from ppl_logp.compiler.emitters.linalg.packed import PackEmitter, UnpackEmitter
from ppl_logp.compiler.emitters.linalg.triangular import TriangularSolveEmitter
from ppl_logp.compiler.emitters.ode.routines import IntegrationEmitter, IntegrationPullbackEmitter
from ppl_logp.compiler.emitters.recurrence import Recurrence, RecurrenceEmitter
from ppl_logp.compiler.emitters.sorting import ArgSortEmitter
from ppl_logp.compiler.linalg import cholesky, circuit, convolution, general, packed, spectral, triangular
from ppl_logp.compiler.ode.integration import Integration, IntegrationPullback
from ppl_logp.compiler.tensor.ordering import ArgSort
from ppl_logp.compiler.tensor.routine import Routine

EMITTERS: dict[type[Routine], type[Emitter[Any]]] = {
    ArgSort: ArgSortEmitter,
    cholesky.Cholesky: CholeskyEmitter,
    cholesky.CholeskyPullback: CholeskyPullbackEmitter,
    circuit.Circuit: CircuitEmitter,
    circuit.CircuitPullback: CircuitPullbackEmitter,
    convolution.CrossCorrelation: product.CrossCorrelationEmitter,
    general.LU: factorisations.LUEmitter,
    Integration: IntegrationEmitter,
    IntegrationPullback: IntegrationPullbackEmitter,
    packed.Pack: PackEmitter,
    packed.Unpack: UnpackEmitter,
    product.Product: product.ProductEmitter,
    Recurrence: RecurrenceEmitter,
    spectral.MatrixExponential: product.MatrixExponentialEmitter,
    spectral.SymmetricEigen: factorisations.SymmetricEigenEmitter,
    triangular.TriangularSolve: TriangularSolveEmitter,
}
