"""Representations of action values: a table, tile coding, a built-in network, and a torch module."""
