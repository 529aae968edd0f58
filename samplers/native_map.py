"""The memory behind a `NativeCentring`."""

import numpy as np

from ppl_logp.samplers import layout
from ppl_logp.samplers.arrangement import RUN_COLUMNS, Arrangement
from ppl_logp.samplers.centring import Centring
from ppl_logp.samplers.groups import Correlation, Formula, Series
from ppl_logp.samplers.layout import LANES, Array, address_of, aligned_zeros, padded

_SCRATCH = ["info", "shrinkage", "standard", "deviation", "carried", "filtered"]
_SCRATCH += ["info_adjoint", "adjoint", "rotated", "gathered"]
_NUMBERS = ("offset", "width", "precision", "bias")
_OF_FORMULA = ("typical", "inverse", "relative", "relative_adjoint", "point", "gradient")


class NativeMap:
    """It must outlive `native`, whose addresses it hands out."""

    def __init__(self, arrangement: Arrangement, native: layout.NativeCentring) -> None:
        self._arrangement, self._native = arrangement, native
        native.n_head, native.n_moved = arrangement.n_head, arrangement.n_moved
        native.n_links, native.stride = len(arrangement.links), padded(arrangement.n_moved) + LANES
        self._scratch = aligned_zeros(len(_SCRATCH), padded(len(arrangement.order)) + LANES)
        self._numbers = aligned_zeros(4, native.stride)
        self._numbers[0, : arrangement.n_moved] = arrangement.offset
        for block, names in ((self._scratch, _SCRATCH), (self._numbers, _NUMBERS)):
            for index, name in enumerate(names):
                setattr(native, name, address_of(block) + index * block.strides[0])
        self._coupling = aligned_zeros(arrangement.n_head, native.stride)
        self._sibling_coupling = aligned_zeros(arrangement.most_siblings, native.stride)
        native.coupling, native.sibling_coupling = map(address_of, (self._coupling, self._sibling_coupling))

        self._terms = np.zeros(len(arrangement.terms), dtype=layout.TERM)
        for name, values in zip(
            ("column", "weight", "floor", "saturation"), arrangement.terms.T[1:], strict=True
        ):
            self._terms[name] = values
        self._lay_out_runs()
        self._formulas = np.zeros(len(arrangement.with_formulas), dtype=layout.FORMULA)
        self._held: list[object] = []
        self._factors: list[tuple[int, Array]] = []
        for record, group in zip(self._formulas, arrangement.with_formulas, strict=True):
            assert group.formula is not None
            vectors = self._lay_out_formula(record, group.formula)
            if isinstance(group.dependence, Correlation):
                self._factors.append((group.dependence.length, vectors))
        self._link_weights = np.append(arrangement.link_weights, np.zeros(LANES))
        native.runs, native.terms, native.formulas = map(
            address_of, (self._runs, self._terms, self._formulas)
        )
        native.links, native.link_weights = map(address_of, (arrangement.links, self._link_weights))
        native.order = address_of(arrangement.order)

    def _lay_out_runs(self) -> None:
        arrangement = self._arrangement
        self._runs = runs = np.zeros(len(arrangement.runs), dtype=layout.RUN)
        for name, values in zip(RUN_COLUMNS, arrangement.runs.T, strict=True):
            runs[name] = values
        for index, noise in arrangement.noises.items():
            runs[index]["noise"], runs[index]["noise_rate"] = noise.column, -2.0 * noise.weight
        for rows, group in arrangement.series:
            assert isinstance(group.dependence, Series)
            runs[arrangement.run_of_row[rows.start]]["first_mean"] = group.dependence.first_mean
        for start, size, count in arrangement.families:
            places = (runs["start"] - start) // size
            inside = (places >= 0) & (places < count)
            runs["earlier_siblings"][inside] = places[inside]
            runs["later_siblings"][inside] = count - 1 - places[inside]
            runs["sibling_distance"][inside] = size
        self._rotations = []
        for index, (start, stop) in enumerate(arrangement.runs[:, :2].tolist()):
            if start + 1 < stop <= arrangement.n_head:
                run, both = runs[index], np.zeros((2, (stop - start) ** 2 + LANES))
                run["rotated"] = True
                run["rotation"], run["inverse_rotation"] = map(address_of, both)
                self._rotations.append((start, stop, both))

    def _lay_out_formula(self, record: np.void, formula: Formula) -> Array:
        workspace, columns = formula.weighted.new_workspace(), np.array(formula.columns, dtype=np.int64)
        vectors = np.zeros((len(_OF_FORMULA), formula.weighted.ndim))
        self._held += [workspace, columns, vectors]
        record["function"], record["workspace"] = formula.weighted.address, workspace.address
        record["n_columns"], record["size"], record["columns"] = (
            len(columns),
            formula.size,
            address_of(columns),
        )
        for name, vector in zip(_OF_FORMULA, vectors, strict=True):
            record[name] = address_of(vector)
        return vectors

    def load(self, centring: Centring | None) -> None:
        self._native.n_runs = 0 if centring is None else len(self._runs)
        if centring is None:
            return
        moved = self._arrangement.n_moved
        self._numbers[1:, :moved] = centring.width, centring.precision, centring.bias
        self._coupling[:, :moved] = centring.coupling
        self._sibling_coupling[:, :moved] = centring.sibling_coupling
        self._runs["log_offset"] = centring.log_offset
        self._runs["typical_noise"][list(self._arrangement.noises)] = centring.typical_noise
        for start, stop, both in self._rotations:
            block = centring.rotation[start:stop, start:stop]
            both[0, : block.size], both[1, : block.size] = block.T.ravel(), block.ravel()
        remaining = centring.factors
        for length, vectors in self._factors:
            typical, remaining = remaining[: length**2], remaining[length**2 :]
            vectors[:2, : length**2] = typical, np.linalg.inv(typical.reshape(length, length)).ravel()
