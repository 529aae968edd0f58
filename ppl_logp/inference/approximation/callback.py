"""A function in Python as a target, for the native optimizer to climb."""

import ctypes
import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ppl_logp.samplers import Target
from ppl_logp.samplers.layout import Array

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class PythonTarget:
    """It is its own workspace. An exception cannot cross native code, so it waits while calls give NaN."""

    address = 0

    def __init__(self, function: Callable[[Array], tuple[float, Array]], ndim: int) -> None:
        self._function, self._vector = function, ctypes.c_double * ndim
        self._raised: BaseException | None = None
        self._is_inside, self._callback = False, _SIGNATURE(self._call)
        self.target = Target(ndim, ctypes.cast(self._callback, ctypes.c_void_p).value or 0, lambda: self, 1.0)

    def _call(self, point: int, gradient: int, _: int) -> float:
        if self._raised is not None:
            return math.nan
        try:
            self._is_inside = True
            value, slopes = self._function(np.frombuffer(self._vector.from_address(point)).copy())
            np.frombuffer(self._vector.from_address(gradient))[:] = slopes
            self._is_inside = False
        except BaseException as error:
            self._is_inside, self._raised, value = False, error, math.nan
        return value

    def raise_if_failed(self) -> None:
        if (error := self._raised) is not None:
            self._raised = None
            raise error

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Around a call of the optimizer. Ctrl-C would be lost if it struck as the callback is entered."""
        usual = signal.getsignal(signal.SIGINT)
        if not callable(usual) or threading.current_thread() is not threading.main_thread():
            yield
            return

        def handle(*details: Any) -> None:
            try:
                usual(*details)
            except BaseException as error:
                if self._is_inside:
                    raise
                self._raised = error

        signal.signal(signal.SIGINT, handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)
        self.raise_if_failed()
