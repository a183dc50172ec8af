"""What runs on the login and compute nodes: Python 3.8 and its standard library."""
