"""What a job is and what its events mean. Pure: no I/O, no clock, standard library only, Python 3.8."""
