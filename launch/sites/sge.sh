# shellcheck shell=bash disable=SC2034,SC2154  # launch/lib reads and sets these
# Any Grid Engine cluster. slurm.sh explains the settings that all sites have.
# It asks for one slot for each GPU, or for each core with --gpus 0.
scheduler=sge
gpus=1 cores_per_gpu=4
pe=mpi              # a parallel environment with control_slaves, which puts that many slots on each node
account_option=-P
