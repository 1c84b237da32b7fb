# shellcheck shell=bash disable=SC2034,SC2154  # launch/lib reads and sets these
# Any PBS Pro or OpenPBS cluster. slurm.sh explains the settings that all sites have.
scheduler=pbs
gpus=1 cores_per_gpu=4 memory_per_gpu=16
account_option=-A   # or -P
chunk_extras=       # such as :scratch_local=20gb
