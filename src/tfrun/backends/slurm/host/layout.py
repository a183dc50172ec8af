"""What a run's folder has on Slurm, besides what every host's has."""

BATCH_SCRIPT = "batch.sh"
# How the daemons enter the job's image: options for `srun`, and the words that go before a command.
CONTAINER_FILE = "container.json"
# What one allocation passes on to the next.
ALLOCATIONS_FILE = "allocations.json"
# The supervisor touches this every few seconds, so that clients need not ask Slurm whether it lives.
HEARTBEAT_FILE = "heartbeat"
IMAGE_LINK = "image"
# These would lend one Slurm job the shape of another, or win over the batch script.
INHERITED = ("SLURM_", "SLURMD_", "SRUN_")
