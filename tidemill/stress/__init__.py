"""The scaling test that operators run on a new Slurm cluster."""
