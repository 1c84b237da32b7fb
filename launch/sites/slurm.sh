# shellcheck shell=bash disable=SC2034  # launch/lib reads these
# Any SLURM cluster. Copy it for yours; docs/clusters.md has all the settings, and submit.sh's options win over them.
scheduler=slurm
gpus=1              # for each node
gpu_type=           # such as a100
cores_per_gpu=auto  # the GPUs' share of a node; or a number; or cores=, for each node
memory_per_gpu=     # GB; or memory=, for each node
scratch_variable=SLURM_TMPDIR  # the variable that names a node's own disk; without it, TMPDIR or /tmp
time=               # of each job, such as 24:00:00
account='' queue=''
request=()          # more words for sbatch, such as --constraint=a100
binds=()            # folders to bind beside those that the config names

# Runs on the login node and on every node.
set_up() {
  : module load singularity
}
