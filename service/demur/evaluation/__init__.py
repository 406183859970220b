"""Judging a model on stays with known outcomes: the figures, the plots and the report."""
