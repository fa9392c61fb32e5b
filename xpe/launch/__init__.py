"""From a command to trained runs, in this process or on SLURM."""
