"""Demonstrations on the model of their arm, which `rehearse` and `recover` both work from."""
