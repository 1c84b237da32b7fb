# shellcheck shell=bash disable=SC2034  # launch/lib reads these
# Any Grid Engine cluster. Copy it for yours; docs/clusters.md has all the settings, and submit.sh's options win over them.
scheduler=sge
gpus=1              # for each node. It asks for one slot for each GPU, or for each core with --gpus 0
cores_per_gpu=auto  # the GPUs' share of a node; or a number; or cores=, for each node
memory_per_gpu=     # GB; or memory=, for each node
pe=mpi              # a parallel environment with control_slaves, which puts that many slots on each node
one_node_pe=smp     # one that keeps all slots on one node
gpu_resource=gpu memory_resource=mem_free  # as in qconf -sc
account_option=-P   # or -A
scratch_variable=   # the variable that names a node's own disk; without it, TMPDIR or /tmp
time=               # of each job, such as 24:00:00
account='' queue=''
request=()          # more words for qsub, such as -l arch=lx-amd64
binds=()            # folders to bind beside those that the config names

# Runs on the login node and on every node.
set_up() {
  : module load singularity
}
