"""Running chains: in memory, to a store, on an executor, or for many data sets."""
