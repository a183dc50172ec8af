"""What Slurm and SSH share: a record on another machine, and a daemon on each host that starts agents."""
