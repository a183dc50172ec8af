"""What runs inside the pods, in the user's image: standard library only, Python 3.8."""
