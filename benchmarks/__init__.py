"""Measurements of tfrun's own speed. `python -m benchmarks` runs the main table, and `-m benchmarks.NAME` the rest."""
