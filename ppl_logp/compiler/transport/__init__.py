"""The transport map: a change of variables under which normal latent variables are standard normal.

docs/transport.md has the mathematics. `roles` picks the latent variables. `states`, `terms` and `reading`
write the density as a sum of functions of their linear `forms`. `precision` sums those into a matrix,
`factors`, `crossed` or `processes` takes its root, and `layer` makes the map. `warps` change what is left.
"""
