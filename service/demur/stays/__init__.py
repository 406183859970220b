"""Stays, their variables, and the formats that they come in. Knows no torch."""
