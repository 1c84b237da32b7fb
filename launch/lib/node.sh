#!/bin/bash
# shellcheck disable=SC2154  # unpack sets the job's variables
# Runs on each node of a job: sets the node up, runs its agent, and removes its scratch.
# It always exits 0, since Grid Engine ends a whole job when one task fails. The lead hears the truth from the agent.

# shellcheck source=base.sh
. "$(dirname "$0")/base.sh"
. "$launch/lib/container.sh"

LEAD_IS_GONE=69  # an agent's exit status

trap 'exit 0' EXIT
trap '[[ -n $agent ]] && kill -TERM "$agent" 2>/dev/null || exit' TERM INT USR1 USR2 HUP
trap '' PIPE

unpack "$1"
[[ ! -w $own_log ]] || keep_log "$own_log"
export "${carried[@]}"
cd "$work_dir" || refuse "$host cannot enter $work_dir. Submit from a folder that all nodes share."
load_site "$site"
prepare_host
find_runtime

# GPUs and cores are this node's own, never the first node's.
! type name_gpus &>/dev/null || name_gpus
export PRETRAIN_CORES=${SLURM_CPUS_ON_NODE:-${node_cores:-$NCPUS}}
unset OMP_NUM_THREADS  # PBS sets it to all of the node's cores, which each rank would then take

# shellcheck disable=SC2016  # the variable is the site's
base=$(with_home "${PRETRAIN_SCRATCH_BASE:-${scratch_variable:+$(as_site "" eval 'printf %s "${!scratch_variable}"')}}")
prefix=${base:-${TMPDIR:-/tmp}}/pretrain-scratch-$UID-$host
for old in "$prefix"-*/lock; do  # of killed jobs; a live one holds its lock
  [[ ! -O $old ]] || flock -n "$old" rm -rf "${old%/lock}"
done
scratch=$(mktemp -d "$prefix-${job_id%%.*}-XXXX") || refuse "$host cannot make a scratch folder. Name a local disk in PRETRAIN_SCRATCH_BASE."
trap 'exec 9>&-; rm -rf "$scratch"; exit 0' EXIT
exec 9>"$scratch/.lock" && flock 9 && mv "$scratch/.lock" "$scratch/lock"
mkdir "$scratch/tmp"
want_folder "$scratch"
export PRETRAIN_SCRATCH=$scratch TMPDIR=$scratch/tmp
export TORCHINDUCTOR_CACHE_DIR=$scratch/inductor TRITON_CACHE_DIR=$scratch/triton CUDA_CACHE_PATH=$scratch/cuda
[[ -z $PRETRAIN_IMAGE ]] || export NUMBA_CACHE_DIR=$scratch/numba

pretrain_exec job agent "$job_folder" "$host" "${asked_gpus:-0}" -- "${arguments[@]}" &
agent=$!
trap 'kill -TERM "$agent" 2>/dev/null' TERM INT USR1 USR2 HUP
wait_out "$agent"
if [[ $? == "$LEAD_IS_GONE" ]] && type rescue_job &>/dev/null; then
  trap exit TERM
  rm -rf "$scratch"
  rescue_job
fi
