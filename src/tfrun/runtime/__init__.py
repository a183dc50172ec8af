"""The supervisor, the agent, the wire between them and the record. Standard library only, Python 3.8."""
