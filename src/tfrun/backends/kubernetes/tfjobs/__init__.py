"""TFJobs that an operator runs, as jobs that the verbs work on."""
