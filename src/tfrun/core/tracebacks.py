"""How Python's tracebacks begin. Apart from `causes`, which an agent would take too long to import."""

TRACEBACK_START = "Traceback (most recent call last):"
