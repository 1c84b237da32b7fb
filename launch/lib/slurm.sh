# shellcheck shell=bash disable=SC2034,SC2154  # variables are shared with job.sh, submit.sh and the site
# SLURM: what a job has, how it continues, how it is submitted, and what a campaign asks.

start_by=${start_by:-srun} job_script=multinode.sh

unset "${!SQUEUE_@}" "${!SINFO_@}" "${!SCANCEL_@}" # a user's own defaults would filter what we ask for

describe_job() {
  local left
  job_id=$SLURM_JOB_ID deadline=$SLURM_JOB_END_TIME
  [[ -n $job_id ]] || return
  # One task of an array has the array's own id, and that would requeue all of them.
  [[ $job_id != "$SLURM_ARRAY_JOB_ID" ]] || job_id+=_$SLURM_ARRAY_TASK_ID
  mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST" 2>/dev/null || srun --quiet printenv SLURMD_NODENAME | sort -u)
  if left=$(squeue -h -j "$job_id" -o %L 2>/dev/null); then
    [[ $left == *:*:* ]] || left=0:$left
    left=$(seconds_in "$left") && deadline=$(($(date +%s) + left))
  fi
  [[ $0 != */slurm_script ]] || is_batch=yes
}

# A requeued job keeps its id and all that was asked for.
continue_job() {
  local bad=() others
  # It would also revive a job that was cancelled a moment ago.
  [[ -n $ended_at || $(squeue -h -j "$job_id" -o %T) == RUNNING ]] || return
  read_list bad pretrain_exec job bad_nodes -- "${arguments[@]}"
  say "requeueing job $job_id"
  trap '' TERM  # that ends this script
  scontrol requeue "$job_id" || return
  [[ ${#bad[@]} -gt 0 ]] || return 0
  # Asking for nodes that the partition does not have would leave the job waiting for ever.
  others=$(sinfo -h -N -p "$SLURM_JOB_PARTITION" -t idle,alloc,mix,comp -o '%N %t' | grep -Ev ' (dr|.*\*)' |
    cut -d' ' -f1 | sort -u | grep -cvxFf <(printf '%s\n' "${bad[@]}"))
  ((others >= ${#hosts[@]})) || return 0
  others=$(scontrol show job "$job_id" | sed -n 's/.*ExcNodeList=\([^( ][^ ]*\).*/\1,/p')
  scontrol update JobId="$job_id" ExcNodeList="$others$(IFS=, && echo "${bad[*]}")" || :
}

# With --no-kill, Slurm keeps a job even when the node that ran its script has died. So the others requeue it.
rescue_job() {
  local nodes limit=$((SECONDS + 1200))  # Slurm takes SlurmdTimeout to believe it
  while ((SECONDS < limit)) && nodes=$(squeue -h -j "$job_id" -t running -o %N) && [[ -n $nodes ]]; do
    scontrol show hostnames "$nodes" | grep -qxF "$first_host" || { scontrol requeue "$job_id" && return; }
    sleep $((5 + RANDOM % 5))
  done
}

submit_command() {
  command=(sbatch --parsable --job-name="$name" --nodes="$nodes" --time="$walltime" --export=ALL)
  command+=(${account:+"--account=$account"} ${queue:+"--partition=$queue"} ${reservation:+"--reservation=$reservation"})
  command+=(${cores:+"--cpus-per-task=$cores"} ${memory:+"--mem=${memory}G"})
  ((gpus == 0)) || command+=("--gres=gpu:${gpu_type:+$gpu_type:}$gpus")
  command+=(${exclude:+"--exclude=$exclude"} ${logs:+"--output=${logs//%/%%}/%x.out"} "${request[@]}")
}

# list_jobs USER,...
list_jobs() {
  [[ $1 != *,* ]] || ! scontrol show config | grep -q '^PrivateData.*jobs' || refuse_hidden_jobs "$1"
  squeue --noheader --all --federation --user="$1" --format='%i|%T|%r|%j'
}

list_nodes() {
  local names
  [[ -z $reservation ]] || names=$(scontrol -o show reservation "$reservation" | sed -n 's/.* Nodes=\([^ ]*\).*/\1/p')
  [[ -n $queue$reservation ]] || queue=$(sinfo --noheader --format=%P | sed -n 's/\*$//p')
  [[ -z $reservation || -n $names ]] || return
  sinfo --noheader --Node ${queue:+"--partition=$queue"} ${names:+"--nodes=$names"} --format='%N|%T|%G'
}

cancel_jobs() { scancel "$@"; }
