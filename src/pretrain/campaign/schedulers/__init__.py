"""What a campaign asks of Slurm, PBS, Grid Engine or this machine, and what their answers mean."""
