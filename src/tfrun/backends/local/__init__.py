"""Jobs as processes on this machine, under a detached supervisor."""
