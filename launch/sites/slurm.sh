# shellcheck shell=bash disable=SC2034,SC2154  # launch/lib reads and sets these
# Any SLURM cluster. Copy it for yours; submit.sh's options win over it.
scheduler=slurm
gpus=1              # for each node
cores_per_gpu=4     # or cores=, for each node
memory_per_gpu=     # GB; or memory=
account='' queue='' gpu_type=''
request=()          # more words for sbatch, such as --constraint=a100

start_by=srun       # or pbsdsh, qrsh, mpirun, ssh
runtime=            # singularity or apptainer; by default whichever there is
binds=()            # folders to bind beside those that the config names
scratch_variable=SLURM_TMPDIR  # the variable that names a node's own disk; without it, TMPDIR or /tmp
margin_seconds=60   # how long before the walltime the run has stopped
check=full          # quick, where a login node must not load torch

# Runs on the login node and on every node.
set_up() {
  : module load singularity
}
