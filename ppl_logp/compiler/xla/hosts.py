"""One density whose rows lie on several hosts, which `jax.distributed` has joined.

Only the first host runs chains. It sends each batch of points to the others, and they add their rows' values
and gradients to its own. So nothing depends on hosts that round alike, or that stop at the same moment.
"""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import jax
import numpy as np

from ppl_logp.compiler.errors import HostError
from ppl_logp.compiler.xla.data import sharding
from ppl_logp.compiler.xla.emitters import Unsolved
from ppl_logp.compiler.xla.program import Program, own_settings

_GO_ON, _FINISHED, _FAILED, _FAILED_ELSEWHERE, _INTERRUPTED, _UNSOLVED = range(6)
_LOST = "Another host was lost. Start every host again: with store=, the same call resumes the run."


def failure_of(host: int) -> HostError:
    return HostError(f"Host {host} failed, and its own error says why.")


class Hosts:
    """Every host has to make the same exchanges in the same order."""

    def __init__(self) -> None:
        self.count, self.index = jax.process_count(), jax.process_index()
        firsts = [jax.local_devices(host)[0] for host in range(self.count)]
        self._by_host, self._lock = sharding(firsts, 0), threading.Lock()
        self._sum = jax.jit(lambda parts: parts.sum(axis=0), out_shardings=sharding(firsts))
        self._program: Program | None = None
        self._is_in_step, self._was_interrupted = True, False

    def total(self, own: np.ndarray) -> np.ndarray:
        """The sum of a vector from each host."""
        try:
            with own_settings():
                parts = jax.make_array_from_process_local_data(self._by_host, own[None].astype(np.float64))
                return np.asarray(self._sum(parts))
        except (jax.errors.JaxRuntimeError, ValueError) as error:  # Gloo's errors come as either.
            self._is_in_step = False
            raise HostError(_LOST) from error

    def gathered(self, own: np.ndarray) -> np.ndarray:
        """A row from each host."""
        rows = np.zeros((self.count, len(own)))
        rows[self.index] = own
        return self.total(rows.ravel()).reshape(rows.shape)

    def sharing(self, program: Program) -> "Hosts":
        """This host's part of the density is that program."""
        self._program = program
        return self

    def describe(self) -> list[str]:
        assert self._program
        return [*self._program.describe(), f"  the rows of {self.count - 1} more host(s) are added"]

    def _order(
        self, command: int = 0, points: Mapping[int, np.ndarray] | None = None
    ) -> tuple[int, np.ndarray]:
        """The first host's command, and a row for each lane: whether it is in use, and its point."""
        assert self._program
        rows = np.zeros((self._program.width, 1 + self._program.n_read))
        for lane, point in (points or {}).items():
            rows[lane, 0], rows[lane, 1:] = 1, point
        message = self.total(np.append(command, rows))
        return int(message[0]), message[1:].reshape(rows.shape)

    def _answer(
        self, points: Mapping[int, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, dict[int, BaseException]]:
        """The summed results, how each host fared in each lane, and what this one raised."""
        program = self._program
        assert program
        results, outcomes = np.zeros((program.width, 1 + program.ndim)), np.zeros((program.width, self.count))
        try:
            results, failures = program(points, {})
        except Exception as error:
            failures = dict.fromkeys(points, error)
        for lane, failure in failures.items():
            outcomes[lane, self.index] = _UNSOLVED if isinstance(failure, Unsolved) else _FAILED
        if self._was_interrupted:
            outcomes[:, self.index], self._was_interrupted = _INTERRUPTED, False
        whole = self.total(np.hstack([results, outcomes]).ravel()).reshape(program.width, -1)
        return whole[:, : -self.count], whole[:, -self.count :], failures

    # The first host

    def __call__(
        self, points: Mapping[int, np.ndarray], learned: Mapping[int, Sequence[np.ndarray]]
    ) -> tuple[np.ndarray, dict[int, BaseException]]:
        if threading.current_thread() is threading.main_thread():  # Ctrl-C must not cut an exchange in two.
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(self, points, learned).result()
        with self._lock:
            if not self._is_in_step:
                raise HostError(_LOST)
            self._is_in_step = False
            self._order(_GO_ON, points)
            results, outcomes, failures = self._answer(points)
            self._is_in_step = True
        for lane in points.keys() - failures:
            if _INTERRUPTED in outcomes[lane]:
                failures[lane] = KeyboardInterrupt()
            elif _FAILED in outcomes[lane]:
                failures[lane] = failure_of(list(outcomes[lane]).index(_FAILED))
            elif _UNSOLVED in outcomes[lane]:
                failures[lane] = Unsolved()
        return results, failures

    def release(self, error: BaseException | None = None) -> None:
        """Let the others go. A host that is lost by now must not cost the finished fit."""
        with self._lock, suppress(HostError):
            if self._is_in_step:
                self._is_in_step = False
                failed = _FAILED_ELSEWHERE if isinstance(error, HostError) else _FAILED
                self._order(_FINISHED if error is None else failed)

    # The others

    def serve(self) -> None:
        """Answer the first host until it is done. Ctrl-C is passed on to it, between two exchanges."""
        raised, finished = list[BaseException](), threading.Event()

        def work() -> None:
            try:
                self._answer_all()
            except BaseException as error:
                raised.append(error)
            finally:
                finished.set()

        threading.Thread(target=work, name="ppl_logp host", daemon=True).start()
        while not finished.is_set():
            try:
                finished.wait(0.1)
            except KeyboardInterrupt:
                self._was_interrupted = True
        for error in raised:
            raise error

    def _answer_all(self) -> None:
        failure: BaseException = HostError("Another host failed, and its own error says why.")
        while (order := self._order())[0] == _GO_ON:
            failures = self._answer({lane: row[1:] for lane, row in enumerate(order[1]) if row[0]})[2]
            failure = next((x for x in failures.values() if not isinstance(x, Unsolved)), failure)
        if order[0] != _FINISHED:
            raise failure_of(0) if order[0] == _FAILED else failure
