"""Programs that run in the task's own Python, 3.8 or later. They run as scripts, and import nothing of tfrun's."""
