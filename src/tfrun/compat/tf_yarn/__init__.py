"""What `tf_yarn.run_on_yarn` does on the client: it builds a tfrun job, and waits for it."""
