"""Fitting weights, and calibrating them."""
