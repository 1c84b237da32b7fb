# shellcheck shell=bash disable=SC2034,SC2154  # variables are shared with job.sh, submit.sh and the site
# SLURM: what a job has, how it continues, how it is submitted, and what a campaign asks.

start_by=${start_by:-srun} job_script=multinode.sh

unset "${!SQUEUE_@}" "${!SINFO_@}" "${!SCANCEL_@}" # a user's own defaults would filter what we ask for

describe_job() {
  local left seconds
  job_id=$SLURM_JOB_ID deadline=$SLURM_JOB_END_TIME
  [[ -n $job_id ]] || return
  # One task of an array has the array's own id, and that would requeue all of them.
  [[ $job_id != "$SLURM_ARRAY_JOB_ID" ]] || job_id+=_$SLURM_ARRAY_TASK_ID
  mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST" 2>/dev/null || srun --quiet printenv SLURMD_NODENAME | sort -u)
  left=$(patiently 60 squeue -h -j "$job_id" -o %L)
  [[ $left == *:*:* ]] || left=0:$left
  if seconds=$(seconds_in "$left"); then
    deadline=$(($(date +%s) + seconds))
  elif [[ -z $deadline && $left != *UNLIMITED ]]; then
    deadline_by_walltime "$SLURM_JOB_START_TIME"
  fi
  [[ $0 != */slurm_script ]] || is_batch=yes
}

# A requeued job keeps its id and all that was asked for.
continue_job() {
  local bad=() others
  ask_pretrain bad job bad_nodes -- "${arguments[@]}"
  say "requeueing job $job_id"
  trap '' TERM  # that ends this script
  patiently 600 requeue_unless_cancelled || return
  [[ ${#bad[@]} -gt 0 ]] || return 0
  # Asking for nodes that the partition does not have would leave the job waiting for ever.
  others=$(patiently 15 sinfo -h -N -p "$SLURM_JOB_PARTITION" -t idle,alloc,mix,comp -o '%N %t' | grep -Ev ' (dr|.*\*)' |
    cut -d' ' -f1 | sort -u | grep -cvxFf <(printf '%s\n' "${bad[@]}"))
  ((others >= ${#hosts[@]})) && others=$(patiently 15 scontrol show job "$job_id") || return 0
  others=$(echo "$others" | sed -n 's/.*ExcNodeList=\([^( ][^ ]*\).*/\1,/p')
  patiently 15 scontrol update JobId="$job_id" ExcNodeList="$others$(IFS=, && echo "${bad[*]}")" || :
}

# A requeue would also revive a job that was cancelled a moment ago. One that is out of time is no longer running either.
requeue_unless_cancelled() {
  local now
  now=$(date +%s)
  if [[ -z $ended_at ]] && ((now < ${deadline:-now + 9} - 2)); then
    [[ $(squeue -h -j "$job_id" -o %T) == RUNNING ]] || return
  fi
  scontrol requeue "$job_id"
}

# With --no-kill, Slurm keeps a job even when the node that ran its script has died. So the others requeue it.
rescue_job() {
  local nodes limit=$((SECONDS + 1200))  # Slurm takes SlurmdTimeout to believe it
  while ((SECONDS < limit)) && nodes=$(patiently 600 squeue -h -j "$job_id" -t running -o %N) && [[ -n $nodes ]]; do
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

# For sizes.sh. A partition's own limits come before the cluster's.
describe_nodes() {
  local partitions=${queue:-$SBATCH_PARTITION} per_core
  ! requests '.* (-p ?|--partition[= ])([^ ]+)' || partitions=${BASH_REMATCH[2]}
  limits=$(ask_scheduler scontrol -o show partition) || return
  [[ -n $partitions ]] || partitions=$(echo "$limits" | sed -n 's/^PartitionName=\([^ ]*\) .* Default=YES.*/\1/p')
  limits=$(echo "$limits" | grep -F "PartitionName=${partitions%%,*} "; ask_scheduler scontrol show config | sed 's/  *= /=/')
  [[ -n $memory || -n $(limit DefMemPerGPU) ]] || per_core=$(limit DefMemPerCPU)
  sizes=$(ask_scheduler scontrol -o show nodes | awk -v partitions="$partitions" -v kind="$gpu_type" -v gpus="$gpus" \
    -v most_cores="$(limit MaxCPUsPerNode)" -v most_memory="$(limit MaxMemPerNode)" -v per_core="$per_core" '
    function field(key) { return match($0, " " key "=[^ ]*") ? substr($0, RSTART + length(key) + 2, RLENGTH - length(key) - 2) : "" }
    function within(value, most) { return most + 0 > 0 && most + 0 < value ? int(most) : value }
    {
      cores = field("CPUEfctv") + 0
      if (!cores) cores = field("CPUTot") - field("CoreSpecCount") * field("ThreadsPerCore")
      memory = within(field("RealMemory") - field("MemSpecLimit"), most_memory)
      cores = within(within(cores, most_cores), per_core + 0 ? memory / per_core : 0) # each core brings memory with it
      text = field("Gres"); gsub(/\([^)]*\)/, "", text)
      all = fitting = is_in = 0; model = ""
      for (i = split(text, gres, ","); i; i--) if ((n = split(gres[i], part, ":")) > 1 && part[1] == "gpu") {
        all += part[n]
        if (kind == "" || part[2] == kind) { fitting += part[n]; if (n > 2) model = part[2] }
      }
      for (i = split(partitions, wanted, ","); i; i--) if (index("," field("Partitions") ",", "," wanted[i] ",")) is_in = 1
      if (fitting >= gpus + 0) print is_in, cores, all, memory, model
    }')
}

limit() { echo "$limits" | grep -oE "\\b$1=[0-9]+" | sed -n '1s/.*=//p'; }

default_megabytes() {
  local per_gpu=0 first
  ((gpus == 0)) || per_gpu=$(limit DefMemPerGPU)
  first=$(echo "$limits" | grep -oE '\bDefMemPer(CPU|Node)=[0-9]+' | head -n 1)
  if ((per_gpu > 0)); then
    echo $((per_gpu * gpus))
  elif [[ $first == *CPU* ]]; then
    ! requests "$ABOUT_CORES" && echo $((${first#*=} * ${cores:-1}))
  else
    echo "${first#*=}"
  fi
}

# list_jobs USER,...
list_jobs() {
  [[ $1 != *,* ]] || ! scontrol show config | grep -q '^PrivateData.*jobs' || refuse_hidden_jobs "$1"
  squeue --noheader --all --federation --user="$1" --format='%i|%T@%P|%r|%j'
}

list_nodes() {
  local names
  [[ -z $reservation ]] || names=$(scontrol -o show reservation "$reservation" | sed -n 's/.* Nodes=\([^ ]*\).*/\1/p')
  [[ -n $queue$reservation ]] || queue=$(sinfo --noheader --format=%P | sed -n 's/\*$//p')
  [[ -z $reservation || -n $names ]] || return
  sinfo --noheader --Node ${queue:+"--partition=$queue"} ${names:+"--nodes=$names"} --format='%N|%T|%G'
}

cancel_jobs() { scancel "$@"; }
