"""The JAX back end: a log density on the tensor IR, as a program for JAX's devices.

`emitters.py` has the table of nodes, `program.py` compiles a density, `lanes.py` batches the chains' calls,
and `hosts.py` adds the rows of other machines. Importing any of them imports JAX.
"""
