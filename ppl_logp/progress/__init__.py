"""Showing how far a long call has got."""
