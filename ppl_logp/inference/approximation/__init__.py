"""Normal approximations of a posterior, in the transport map's coordinates.

`fit.py` lists the steps: `subsample.py` stands in for data in minibatches, `search.py` runs Pathfinder's
`paths.py` and learns the map, `advi.py` or `laplace.py` refine the best path, and `importance.py` judges it.
"""
