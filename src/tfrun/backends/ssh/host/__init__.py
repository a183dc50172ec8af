"""What runs on the hosts: Python 3.8 and its standard library."""
