# shellcheck shell=bash disable=SC2154  # the site sets start_by, and job.sh job_id
# The ways to run a command on another node of a job: start_by_NAME HOST COMMAND...

is_this_host() { [[ ${1%%.*} == "${HOSTNAME%%.*}" ]]; }

# Only a step of srun is sure to get the node's GPUs.
start_on() {
  if [[ $start_by != srun ]] && is_this_host "$1"; then (exec_outside "${@:2}"); else as_site "" "start_by_$start_by" "$@"; fi
}

start_by_srun() (
  unset count
  # One task takes all that the job has on the node, however the job counted its tasks and GPUs.
  if [[ -n $SLURM_GPUS$SLURM_GPUS_PER_TASK ]] || has_gpus_unasked; then count=$(gpus_on "$1"); fi
  unset SLURM_{NTASKS,NPROCS,NTASKS_PER_{NODE,GPU,TRES},{CPUS,TRES,GPUS}_PER_TASK,GPUS,{GPU,TRES}_BIND,DISTRIBUTION}
  unset SRUN_CPUS_PER_TASK SLURM_EXACT
  unset SLURM_MEM_PER_{CPU,GPU,NODE} # a job submitted from another may have two of them, which srun refuses
  export SLURM_OVERLAP=1             # Slurm before 20.11 has no --overlap
  export SLURM_EXIT_ERROR=213        # srun's own, as when a busy controller does not confirm the job
  trap exit TERM INT USR1 USR2 HUP   # once srun has ended
  for _pause in 2 8 20 0; do
    srun --nodes=1 --ntasks=1 --nodelist="$1" ${count:+"--gpus=$count"} \
      --cpu-bind=none --mpi=none --export=ALL --quiet "${@:2}"
    (($? == SLURM_EXIT_ERROR)) || break
    sleep $_pause
  done
)

# As with --exclusive. A step inherits only those that its job asked for.
has_gpus_unasked() {
  local job
  [[ -n $SLURM_GPUS_ON_NODE ]] && job=$(patiently 30 scontrol show job "$job_id") && ! echo "$job" | grep -q 'TresPer.*gpu'
}

gpus_on() {
  local names count
  while read -r names count; do
    ! scontrol show hostnames "$names" | grep -qxF "$1" || { echo "$count" && return; }
  done < <(patiently 30 scontrol -d show job "$job_id" | sed -n 's/^ *Nodes=\([^ ]*\) .*GRES=gpu[^(]*:\([0-9]*\)(.*/\1 \2/p')
  echo "$SLURM_GPUS_ON_NODE"
}

start_by_pbsdsh() {
  local line
  line=$(grep -nxFm1 "$1" "$PBS_NODEFILE")
  pbsdsh -n $((${line%%:*} - 1)) -- "${@:2}"
}

start_by_qrsh() { qrsh -inherit -nostdin -noshell "$@"; }

start_by_mpirun() { mpirun -np 1 --host "$1" --bind-to none "${@:2}"; }

start_by_ssh() { ssh -n -o BatchMode=yes -o ConnectTimeout=30 -- "$1" "$(printf '%q ' "${@:2}")"; }
