"""A job in words, for a terminal. Views read the record and decide nothing."""
