"""The stages of the compiler, in order: from a PyTensor graph, through the tensor IR, to machine code.

The first part lists the stages of each product. The second holds those that know no back end, and the third
those of the LLVM back end.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable

from ppl_logp.assembler.cpu import select_cpu
from ppl_logp.compiler import rewrites
from ppl_logp.compiler.arrays import ArrayFunction, LastSteps
from ppl_logp.compiler.errors import CompileError
from ppl_logp.compiler.linalg.cholesky import Cholesky
from ppl_logp.compiler.loops.block import build_block
from ppl_logp.compiler.loops.expand import expand
from ppl_logp.compiler.loops.ir import Program
from ppl_logp.compiler.loops.recurrences import solve_recurrences
from ppl_logp.compiler.loops.table import Place, Table
from ppl_logp.compiler.loops.verify import verify_program
from ppl_logp.compiler.lowering import Check, Deferred, Lowering, announce, new_lowering
from ppl_logp.compiler.lowering.linalg import is_cholesky
from ppl_logp.compiler.lowering.scans import repeat_with_checks
from ppl_logp.compiler.lowering.scope import is_real, static
from ppl_logp.compiler.native.code import code_for
from ppl_logp.compiler.native.executable import Executable
from ppl_logp.compiler.ode.integration import Integration
from ppl_logp.compiler.reuse import replayed_on_ir, signature_of
from ppl_logp.compiler.tensor.broadcasts import stream_broadcasts
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.formulas import noting_formulas
from ppl_logp.compiler.tensor.gradient import gradient
from ppl_logp.compiler.tensor.interpret import is_verifying, verify_graph
from ppl_logp.compiler.tensor.node import (
    FLOAT,
    Input,
    Node,
    NoDerivativeError,
    Shape,
    kind_of,
    placeholder,
    postorder,
    rebuild,
)
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.routine import Result
from ppl_logp.compiler.tensor.scan import Rows
from ppl_logp.compiler.tensor.shaping import flattened
from ppl_logp.compiler.tensor.trace import UntraceableError, is_tracing
from ppl_logp.compiler.tensor.views import constant, is_data, row_major
from ppl_logp.compiler.transformations.covariance.driver import (
    fixed_factors_in,
    require_room,
    route_covariances,
    route_fixed_covariances,
)
from ppl_logp.compiler.transformations.identities import apply_identities
from ppl_logp.compiler.transformations.log_sums import multiply_out_logs
from ppl_logp.compiler.transformations.reciprocals import share_reciprocals
from ppl_logp.compiler.transformations.reduction.driver import reduce_data
from ppl_logp.compiler.transformations.sinking import sink_gathers
from ppl_logp.compiler.transport.roles import Roles, find_roles
from ppl_logp.graph.dtypes import require_float64, wide_array, with_numpy_types
from ppl_logp.graph.walk import ordered_nodes

_Nodes = Sequence[Node]


class LoweredDensity(NamedTuple):
    """A log density on the tensor IR. Its point holds the `parts`, flattened, one after another."""

    logp: Node
    parts: Sequence[Node]
    checks: Sequence[Check] = ()
    nan_rejects: bool = False
    learned: Sequence[Node] = ()
    """Placeholders for data that each workspace is given."""
    written: Node | None = None
    """The same density before any transformation."""
    held: Sequence[Node] = ()
    """A placeholder for the variables that a chain holds still, if any. A workspace is given it last."""
    exclude: frozenset[str] = frozenset()
    """The rules that were turned off, and stay off in all that is made from it."""


class Provenance(NamedTuple):
    """What compiled code was made from, and what was done on the way."""

    shared: Mapping[SharedVariable, Any]
    notes: list[str]

    def is_current(self) -> bool:
        return all(variable.container.storage[0] is value for variable, value in self.shared.items())


class Latents(NamedTuple):
    """A density whose latent variables are in plain view, and their roles."""

    density: LoweredDensity
    roles: Sequence[Roles]


# The products


def compile_logp(
    logp: Variable, variables: Sequence[Variable], shapes: Sequence[Shape], exclude: frozenset[str]
) -> tuple[Executable, Provenance, Latents]:
    """Code for a log density and its gradient, in variables of these shapes; and what a map would need."""
    with lowered_density(logp, variables, shapes, exclude) as (density, provenance):
        return compile_density(density), provenance, latents_in(density)


def compile_graph(
    outputs: Sequence[Variable], arguments: Mapping[Variable, Node], exclude: frozenset[str], batched: bool
) -> tuple[ArrayFunction, LastSteps, Provenance]:
    """Code for any graph. It takes those of the arguments that are placeholders, and not constants."""
    passed = [node for node in arguments.values() if isinstance(node.op, Input)]
    members = {x: placeholder(n.shape[1:], n.kind) if batched else n for x, n in arguments.items()}
    results, lowering, provenance = lower(outputs, members, exclude, passed, is_density=False)
    last_steps = LastSteps(results, batched)
    provenance.notes.extend(last_steps.notes)
    nodes, checks = route_covariances(last_steps.nodes, exclude, provenance.notes), lowering.checks
    require_room(nodes, lowering, copies=3)
    if batched:
        checks, rows = list[Check](), list(map(Rows, members.values(), arguments.values()))
        _, nodes = repeat_with_checks(checks, lowering.checks, rows[0].sequence.shape[0], [], rows, nodes)
    return compile_arrays(passed, nodes, checks), last_steps, provenance


def evaluate_data(
    outputs: Sequence[Variable], givens: Mapping[Variable, np.ndarray] | None = None
) -> list[np.ndarray]:
    """Arrays that depend on data alone, with no memory for a large broadcast that they reduce."""
    bindings = {x: constant(value) for x, value in (givens or {}).items()}
    lowering = new_lowering(keeps_pairs=True)
    routes: list[str] = []
    nodes = _streamed(
        lowering.run(with_numpy_types(outputs, bindings), bindings), lowering, frozenset(), routes
    )
    if routes:  # A filter's steps would take long in NumPy.
        return compile_arrays([], nodes, [])([])
    return [np.array(static(node)) for node in nodes]


def infer_shapes(outputs: Sequence[Variable], shapes: Mapping[Variable, Shape]) -> list[Shape]:
    """The outputs' shapes, given those of the inputs. Mismatched shapes and bad indices raise.

    A length that depends on the inputs' values is None.
    """
    bindings = {
        x: placeholder(tuple(map(int, shape)), kind_of(x.type.dtype))
        if is_real(x) and None not in shape
        else Deferred(root := x.type.make_variable(), shape, {root: placeholder(())})  # So it is never run.
        for x, shape in shapes.items()
    }
    return [tuple(value.shape) for value in new_lowering(keeps_pairs=True).run(outputs, bindings)]


# The stages that know no back end


@contextlib.contextmanager
def lowered_density(
    logp: Variable, variables: Sequence[Variable], shapes: Sequence[Shape], exclude: frozenset[str]
) -> Iterator[tuple[LoweredDensity, Provenance]]:
    """Rewrite, lower and transform a density. In the block, a missing derivative names the user's line."""
    parts = [placeholder(shape) for shape in shapes]
    bindings = {x: cast(part, kind_of(x.type.dtype)) for x, part in zip(variables, parts, strict=True)}
    [node], lowering, provenance = lower([logp], bindings, exclude)
    nan_rejects = lowering.needs_positive_definite or lowering.integrates
    density = LoweredDensity(cast(node, FLOAT), parts, lowering.checks, nan_rejects)
    with naming_origins(lowering):
        yield transformed(density, lowering, exclude, provenance.notes), provenance


def transformed(
    density: LoweredDensity, lowering: Lowering, exclude: frozenset[str], notes: list[str]
) -> LoweredDensity:
    require_room([node := transform(density.logp, exclude, notes)], lowering, copies=6)
    return density._replace(logp=node, written=density.logp, exclude=exclude)


@contextlib.contextmanager
def naming_origins(lowering: Lowering) -> Iterator[None]:
    try:
        yield
    except NoDerivativeError as error:
        raise CompileError(f"{error}{lowering.place_of(error.node)}") from None


def lower(
    outputs: Sequence[Variable],
    bindings: Mapping[Variable, Node],
    exclude: frozenset[str],
    specialisable: Iterable[Node] = (),
    is_density: bool = True,
) -> tuple[list[Any], Lowering, Provenance]:
    """Rewrite and lower a graph, with each of its inputs bound to a node. A result may be `Deferred`."""
    # A rewrite may have used a shared variable's shape and then dropped the variable.
    order = ordered_nodes(outputs)
    roots = [*outputs, *(x for node in order for x in node.inputs if x.owner is None)]
    shared = {x: x.container.storage[0] for x in roots if isinstance(x, SharedVariable)}
    has_cholesky = any(map(is_cholesky, order))
    lowering = new_lowering(specialisable, keeps_pairs=has_cholesky and not is_density)

    def stage(arguments: _Nodes, data: _Nodes, free: _Nodes, *_: Hashable) -> tuple[list[Any], list[str]]:
        own = new_lowering(free) if is_tracing() else lowering
        given = dict(zip(bindings, arguments, strict=True)), dict(zip(shared, data, strict=False))
        with noting_formulas(has_cholesky):
            nodes, notes = _rewrite_and_lower(outputs, *given, exclude, own)
        # A replay leaves the lowering as new. So it may have learned nothing but what `run_late` finds again.
        if is_tracing() and replace(own, origins={}, folded=Counter(), outputs=()) != new_lowering(free):
            raise UntraceableError
        return nodes, notes

    arguments = list(bindings.values())
    if has_cholesky or (signature := signature_of(outputs, order, bindings, shared)) is None:
        nodes, notes = stage(arguments, [], [])
    else:
        require_float64()
        data = [constant(wide_array(x)) for x in shared.values()]
        graphs = arguments, data, [x for x in arguments if x in lowering.specialisable]
        nodes, notes = replayed_on_ir(stage, graphs, signature, exclude)
        lowering.run_late = None if lowering.outputs else functools.partial(stage, *graphs)
    return nodes, lowering, Provenance(shared | lowering.shared, notes)


def _rewrite_and_lower(
    outputs: Sequence[Variable],
    bindings: Mapping[Variable, Node],
    data: Mapping[Variable, Node],
    exclude: frozenset[str],
    lowering: Lowering,
) -> tuple[list[Any], list[str]]:
    shapes = {variable: node.shape for variable, node in bindings.items()}
    typed, rules = with_numpy_types(outputs, bindings), exclude.intersection(rewrites.NAMES)
    rewritten = rewrites.rewrite(typed, shapes=shapes, exclude=rules, data=data)
    nodes = lowering.run(rewritten.outputs, {**data, **bindings})
    for variable, node in zip(outputs, nodes, strict=True):
        if not isinstance(node, Node | Deferred):
            raise TypeError(f"{variable} is not a dense array of real numbers, so it cannot be an output.")
    native = [x for x in nodes if isinstance(x, Node)] + [check.passed for check in lowering.checks]
    sunk, fired = (native, {}) if "specialize" in exclude else sink_gathers(native, exclude)
    routes: list[str] = []
    new = dict(zip(native, _verified(_streamed(sunk, lowering, exclude, routes), "lowering"), strict=True))
    nodes = [new[x] if isinstance(x, Node) else x for x in nodes]
    lowering.checks[:] = [Check(new[check.passed], check.error) for check in lowering.checks]
    fired = rewritten.fired | fired
    return nodes, [_listed("Rewrites", fired), _listed("Done once, on data alone", lowering.folded), *routes]


def _streamed(nodes: list[Node], lowering: Lowering, exclude: frozenset[str], notes: list[str]) -> list[Node]:
    """Does the work on data alone. That would tabulate a fixed covariance, so its route is found first."""
    nodes = rebuild(nodes, visit=_solved) if lowering.integrates else nodes
    nodes = route_fixed_covariances(nodes, exclude, notes)
    require_room(fixed_factors_in(nodes), lowering, copies=3)
    return stream_broadcasts(nodes)


def _solved(node: Node, args: tuple[Node, ...]) -> Node:
    """A differential equation of data alone is solved now, by native code."""
    node = node.with_args(args)
    if (
        isinstance(node.op, Result)
        and isinstance(args[0].op, Integration)
        and all(map(is_data, args[0].args))
    ):
        return constant(compile_arrays([], [node], [])([])[0])
    return node


def _listed(title: str, counts: Mapping[str, int]) -> str:
    items = [name if count == 1 else f"{name} ({count} times)" for name, count in counts.items()]
    return f"{title}: {', '.join(items) or 'none'}"


def transform(logp: Node, exclude: frozenset[str], notes: list[str]) -> Node:
    """From density to density. What is done is added to the notes."""
    [logp] = [logp] if "specialize" in exclude else apply_identities([logp])
    [logp] = route_covariances([logp], exclude, notes)
    logp, reductions = reduce_data(logp, exclude)
    notes.extend(reductions)
    return logp


def _roles(written: _Nodes, parts: _Nodes, held: _Nodes) -> list[Roles]:
    return find_roles(written[0], parts, held)


def latents_in(density: LoweredDensity) -> Latents:
    assert density.written
    roles = replayed_on_ir(_roles, ([density.written], density.parts, density.held))
    if roles and any(isinstance(x.op, Cholesky) for x in postorder([density.written])):
        # The transformations may have hidden the factor of a latent variable's covariance.
        density = density._replace(logp=reduce_data(density.written, density.exclude).density)
    return Latents(density._replace(written=None), roles)


def finish(nodes: Sequence[Node], exclude: frozenset[str]) -> list[Node]:
    """The transformations that come after a transport map."""
    return route_covariances(nodes, exclude, [])


def differentiate(density: LoweredDensity, speculative: bool) -> tuple[Node, Node, Node | None]:
    """The value, the flat gradient and, if that lacks guards, a flag for the calls that needed one.

    A speculative gradient leaves out of its long loops the guards against 0 x inf that are seldom needed.
    """
    logp = density.logp
    shares, is_guarded = gradient(logp, density.parts, speculative)
    value = select(f.isnan(logp), -np.inf, logp) if density.nan_rejects else logp
    flat = flattened(shares)
    _verified([value, flat], "differentiation")
    return value, flat, None if is_guarded else f.isnan(sum(map(sum_of, shares))) & (abs(value) < np.inf)


def status_of(checks: Sequence[Check]) -> Node:
    """The number of the first check that fails, counted from one, or else zero."""
    status = constant(0)
    for number, check in reversed(list(enumerate(checks, 1))):
        status = select(check.passed, status, number)
    return status


def _verified(nodes: list[Node], stage: str) -> list[Node]:
    if is_verifying():
        verify_graph(nodes, stage)
    return nodes


# The LLVM back end


class _Loops(NamedTuple):
    """A loop program with its data, and the places of the arrays that a caller gives."""

    program: Program
    table: Table
    given: list[Place]


def compile_density(density: LoweredDensity, speculative: bool = True) -> Executable:
    """Code for `double f(q, gradient, workspace)`."""
    graphs = density.parts, [*density.learned, *density.held], [density.logp], _status(density.checks)
    code = _load(replayed_on_ir(_density_loops, graphs, density.nan_rejects, speculative), density.checks)
    code.source = density._replace(written=None)
    if code.program.deoptimize:
        code.guarded = functools.cache(functools.partial(compile_density, density, speculative=False))
    return code


def compile_flat(
    parts: Sequence[Node], learned: Sequence[Node], output: Node, result: Node, checks: Sequence[Check] = ()
) -> Executable:
    """Code for `double f(input, output, workspace)`, whose input holds the parts one after another."""
    return _load(replayed_on_ir(_flat_loops, (parts, learned, [output, result], _status(checks))), checks)


def compile_arrays(inputs: Sequence[Node], outputs: Sequence[Node], checks: Sequence[Check]) -> ArrayFunction:
    """Code that takes an array for each of the placeholders `inputs`, and gives one for each output."""
    loops = replayed_on_ir(_array_loops, (inputs, outputs, _status(checks)))
    sources, targets = loops.given[: len(inputs)], loops.given[len(inputs) :]
    executable = _load(loops._replace(given=[]), checks)
    return ArrayFunction(executable, sources, list(zip(outputs, targets, strict=True)))


def _status(checks: Sequence[Check]) -> list[Node]:
    return [status_of(checks)] if checks else []


def _density_loops(
    parts: _Nodes, learned: _Nodes, logp: _Nodes, status: _Nodes, nan_rejects: bool, speculative: bool
) -> _Loops:
    value, flat, needs_guards = differentiate(LoweredDensity(logp[0], parts, (), nan_rejects), speculative)
    return _flat_loops(parts, learned, [flat, value], status, needs_guards)


def _flat_loops(
    parts: _Nodes, learned: _Nodes, outputs: _Nodes, status: _Nodes, needs_guards: Node | None = None
) -> _Loops:
    table, (output, result) = Table(), outputs
    place = table.argument(0, placeholder((sum(part.size for part in parts),)))
    inputs = {node: table.pointed_to(node) for node in learned}
    given = list(inputs.values())
    for part in parts:
        inputs[part] = place._replace(strides=row_major(part.shape))
        place = place._replace(offset=place.offset + part.size)
    targets = [(output, table.argument(1, output))]
    return _Loops(_schedule(table, inputs, targets, status, result, needs_guards), table, given)


def _array_loops(inputs: _Nodes, outputs: _Nodes, status: _Nodes) -> _Loops:
    table = Table()
    sources = [table.pointed_to(node) for node in inputs]
    targets = [(node, table.pointed_to(node)) for node in outputs]
    program = _schedule(table, dict(zip(inputs, sources, strict=True)), targets, status)
    return _Loops(program, table, sources + [place for _, place in targets])


def _schedule(
    table: Table,
    inputs: Mapping[Node, Place],
    outputs: Sequence[tuple[Node, Place]],
    status: _Nodes,
    result: Node | None = None,
    needs_guards: Node | None = None,
) -> Program:
    """A program that fills the outputs' places and returns `result`, which only a log density has."""
    scalars = [result, status[0] if status else None, needs_guards]
    returned = [table.temporary(1, node.kind) if node else None for node in scalars]
    targets = [(x, Place(buffer, ())) for x, buffer in zip(scalars, returned, strict=True) if x and buffer]
    targets += outputs

    nodes = [node for node, _ in targets]
    nodes = (
        multiply_out_logs(share_reciprocals(expand(solve_recurrences(nodes)))) if result else expand(nodes)
    )
    nodes = _verified(nodes, "expansion")
    body = build_block(table, inputs, [(x, place) for x, (_, place) in zip(nodes, targets, strict=True)])
    return Program(tuple(body), len(table.words), *returned)


def _load(loops: _Loops, checks: Sequence[Check]) -> Executable:
    program, table, given = loops
    table.allocate(program.body)
    if is_verifying():
        verify_program(program, table)
    announce(notice for routine, _ in table.callbacks.values() for notice in routine.notices())
    cpu, errors, slots = select_cpu(), [x.error for x in checks], [x.buffer.number for x in given]
    return Executable(code_for(program, cpu), program, table, cpu, errors, learned_slots=slots)
