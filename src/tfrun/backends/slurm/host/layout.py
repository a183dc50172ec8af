"""What a run's folder has on Slurm, besides what every host's has."""

BATCH_SCRIPT = "batch.sh"
# How the daemons enter the job's image: options for `srun`, and the words that go before a command.
CONTAINER_FILE = "container.json"
# What one allocation passes on to the next.
ALLOCATIONS_FILE = "allocations.json"
# The supervisor touches this every few seconds, so that clients need not ask Slurm whether it lives.
HEARTBEAT_FILE = "heartbeat"
IMAGE_LINK = "image"
# In place of a run's id, in the file of a hold that takes no more runs.
CLOSED = "closed"
# In the folder of a run in a held allocation: the variables of the command that submitted it, as `env -0` prints them.
VARIABLES_FILE = "variables"
# A random name of the allocation, for the runs in it. The hold's folder has a file of that name until the holder
# leaves, which after a release is when its last job has ended.
HOLDER_VARIABLE = "TFRUN_HOLDER"
# These would lend one Slurm job the shape of another, or win over the batch script.
INHERITED = ("SLURM_", "SLURMD_", "SRUN_")
