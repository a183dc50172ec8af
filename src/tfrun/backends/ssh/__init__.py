"""Jobs on any machines that take SSH."""
