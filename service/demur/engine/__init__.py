"""Runs all T draws of a network over a batch. Knows no patients."""
