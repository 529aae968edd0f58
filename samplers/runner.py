"""Running chains on threads. The kernels release the GIL, so the threads work at the same time."""

import threading
from collections.abc import Callable, Sequence
from typing import Protocol

from ppl_logp.blas import single_threaded_blas
from ppl_logp.samplers.settings import checked_count

_POLL_SECONDS = 0.1  # Progress is drawn no more often than this.


class Interruptible(Protocol):
    def interrupt(self) -> None: ...


def run_chains(
    chains: Sequence[Interruptible],
    work: Callable[[int], object],
    *,
    cores: int,
    poll: Callable[[], object] | None = None,
) -> bool:
    """Call `work(index)` for each chain on `cores` threads, and `poll()` on this one ten times a second.

    Ctrl-C interrupts the chains and gives False. An exception interrupts them too, and is raised here.
    Either way, no thread is still at work on return, and `work` is not called for chains that had not begun.
    """
    waiting, failures = iter(range(len(chains))), list[BaseException]()

    def stop_all(error: BaseException) -> None:
        failures.append(error)
        for chain in chains:
            chain.interrupt()

    def serve(finished: threading.Event) -> None:
        try:
            with single_threaded_blas():
                while not failures and (index := next(waiting, None)) is not None:
                    work(index)
        except BaseException as error:
            stop_all(error)
        finally:
            finished.set()

    events = [threading.Event() for _ in range(min(checked_count("cores", cores, 1), len(chains)))]
    threads = [threading.Thread(target=serve, args=(x,), name="ppl_logp chain", daemon=True) for x in events]
    with single_threaded_blas():
        try:
            for thread in threads:
                thread.start()
            # Ctrl-C during `Thread.join` can mark a live thread as finished, so events are awaited instead.
            for event in events:
                while not event.wait(_POLL_SECONDS):
                    if poll is not None:
                        poll()
        except BaseException as error:
            stop_all(error)
            for thread, event in zip(threads, events, strict=True):
                if thread.ident is not None:
                    event.wait()
    for failure in failures:
        if not isinstance(failure, KeyboardInterrupt):
            raise failure
    return not failures
