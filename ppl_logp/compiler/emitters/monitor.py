"""How a routine of no fixed length tells of a failure, and learns that it should stop."""

from collections.abc import Callable

from ppl_logp.assembler.builder import INT, POINTER, Value

#: The monitor's words in the table. `POLL` holds a function in Python that returns whether to stop.
POLL, STOPPED, WORK, FAILED, FAILURES = WORDS = range(5)
_CYCLES_BETWEEN_POLLS = 50_000_000


class Monitor:
    def __init__(self, words: Value):
        self.builder, self._words = words.builder, words

    def _get(self, word: int, kind: str = INT) -> Value:
        return self.builder.load(self.builder.offset(self._words, word, INT), kind)

    def _set(self, word: int, value: Value | int) -> None:
        self.builder.store(self.builder.offset(self._words, word, INT), self.builder.coerce(value, INT, 1))

    def is_stopped(self) -> Value:
        return self._get(STOPPED).ne(0)

    def work(self, cycles: float, stop: Callable[[], None]) -> None:
        """Only a long call ever polls, since that takes the interpreter's lock."""
        builder = self.builder
        self._set(WORK, done := self._get(WORK) + int(cycles))
        with builder.when(done > _CYCLES_BETWEEN_POLLS, rare=True):
            self._set(WORK, 0)
            self._set(STOPPED, builder.effect(f"call i64 {self._get(POLL, POINTER).text}()", INT))
            with builder.when(self.is_stopped()):
                stop()

    def note_failure(self, has_failed: Value) -> None:
        with self.builder.when(has_failed & ~self.is_stopped(), rare=True):
            self._set(FAILED, 1)

    def end_call(self) -> Value:
        """Counts the call if anything in it failed, and says so."""
        failed = self._get(FAILED)
        self._set(FAILURES, self._get(FAILURES) + failed)
        self._set(FAILED, 0)
        self._set(WORK, 0)
        return failed.ne(0)
