"""The user's code and files, on their way to a task or back."""
