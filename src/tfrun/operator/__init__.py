"""The TFJob operator: it watches TFJobs and their pods, and carries out what the lifecycle decides."""
