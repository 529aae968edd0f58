"""Kills, Ctrl-C, a full disk and ten times the usual size, on each method of inference."""
