"""Direct convolution."""

from collections.abc import Sequence

from ppl_logp.compiler.assembler.builder import Builder, Value
from ppl_logp.compiler.emitters.emitter import Emitter
from ppl_logp.compiler.emitters.linalg.panels import Matrix, each_panel
from ppl_logp.compiler.linalg.convolution import CrossCorrelation

__all__ = ["CrossCorrelationEmitter"]


class CrossCorrelationEmitter(Emitter[CrossCorrelation]):
    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        (rows, columns), (height, width) = ((1, *shape)[-2:] for shape in (self.op.shape, self.op.kernel))
        signal, kernel = Matrix(args[0], self.op.signal[-1]), Matrix(args[1], width)
        result = Matrix(results[0], columns)
        with builder.count(0, rows) as i:
            for panel in each_panel(builder, columns):
                panel.store(result, i, panel.zeros())
                with builder.count(0, height) as j:
                    shifts = Matrix(signal.address(i + j, 0), 1)
                    so_far = [panel.load(result, i)]
                    [row] = panel.add_rows(so_far, shifts, (0, width, 1), lambda k: [kernel.load(j, k)])
                    panel.store(result, i, row)
