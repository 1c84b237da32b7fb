# shellcheck shell=bash disable=SC2034  # launch/lib reads these
# Any PBS cluster. Copy it for yours; docs/clusters.md has all the settings, and submit.sh's options win over them.
scheduler=pbs
gpus=1              # for each node
cores_per_gpu=auto  # the GPUs' share of a node; or a number; or cores=, for each node
memory_per_gpu=16   # GB; or memory=, for each node
chunk_extras=       # the end of each chunk, such as :scratch_local=20gb
account_option=-A   # or -P
scratch_variable=   # the variable that names a node's own disk; without it, TMPDIR or /tmp
time=               # of each job, such as 24:00:00
account='' queue=''
request=()          # more words for qsub, such as -k oe
binds=()            # folders to bind beside those that the config names

# Runs on the login node and on every node.
set_up() {
  : module load singularity
}
