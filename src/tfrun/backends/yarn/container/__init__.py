"""What runs inside the containers: Python 3.8, with the standard library and Py4J alone."""
