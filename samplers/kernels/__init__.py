"""The compiled part of the samplers, in the subset of Python that `assembler.translator` takes."""
