"""Measurements of tfrun's own speed. Run one with `python -m benchmarks.NAME`."""
