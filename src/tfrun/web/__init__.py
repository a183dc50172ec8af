"""The dashboard: a view of the same records that the verbs read."""
