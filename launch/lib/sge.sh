# shellcheck shell=bash disable=SC2034,SC2153,SC2154  # variables are shared with job.sh, submit.sh and the site
# Grid Engine: what a job has, how it continues, how it is submitted, and what a campaign asks.

start_by=${start_by:-qrsh} job_script=multinode.sge longest_variable=9900
gpu_resource=${gpu_resource:-gpu}

describe_job() {
  local job limit limits shortest=
  job_id=$JOB_ID
  [[ -n $job_id ]] || return
  if [[ -r $SGE_JOB_HOSTLIST ]]; then
    mapfile -t hosts <"$SGE_JOB_HOSTLIST"
  elif [[ -r $PE_HOSTFILE ]]; then
    mapfile -t hosts < <(awk '!seen[$1]++ { print $1 }' "$PE_HOSTFILE")
    mapfile -t host_cores < <(for host in "${hosts[@]}"; do awk -v h="$host" '$1 == h { n += $2 } END { print n }' "$PE_HOSTFILE"; done)
  else
    hosts=("$HOSTNAME")
  fi
  job=$(patiently 60 qstat -j "$job_id")
  submission=$(echo "$job" | sed -n 's/^context:.*\bsubmission=\([0-9]*\).*/\1/p')
  # The job's own limits, in seconds, and those of its queue.
  limits=$({ echo "$job" | grep '^hard.resource_list'; patiently 15 qconf -sq "$QUEUE" 2>/dev/null; } | grep -oE '\b[hs]_rt[= ]+[0-9:]+')
  for limit in ${limits//[hs]_rt?/} $walltime; do
    [[ $limit == *:* ]] || limit=${limit}s
    limit=$(seconds_in "$limit") && ((limit < ${shortest:-limit + 1})) && shortest=$limit
  done
  [[ -z $shortest ]] || deadline=$(($(date +%s) - SECONDS + shortest))
  [[ $0 != */job_scripts/* ]] || is_batch=yes
}

# A resource map calls a node's GPUs 0, gpu0 or GPU-UUID. Other names, such as GPU1, need not count from 0.
name_gpus() {
  local variable=SGE_HGR_$gpu_resource names
  [[ -z $CUDA_VISIBLE_DEVICES && $variable =~ ^[A-Za-z0-9_]+$ ]] || return 0
  names=${!variable} && names=${names//gpu/}
  [[ ! "$names " =~ ^(([0-9]+|GPU-[0-9a-f-]+)\ )+$ ]] || export CUDA_VISIBLE_DEVICES=${names// /,}
}

# By a copy of itself. After exit 99, a job may never again run on the other nodes that it had.
continue_job() {
  local successor
  successor=$(patiently 15 qresub -h u "$job_id" | sed -n 's/^Your job \([0-9]*\).*/\1/p')
  if [[ -z $successor ]]; then  # compute nodes may not submit, and this needs no answer
    say "requeueing job $job_id"
    exit 99
  fi
  patiently 600 qalter -hold_jid "$job_id" -ac "submission=$submission" "$successor" >/dev/null
  patiently 600 qalter -h U "$successor" >/dev/null && say "job $successor continues it"
}

submit_command() {
  local slots=$((gpus > 0 ? gpus : ${cores:-1}))  # GPUs and memory are counted for each slot
  command=(qsub -terse -N "$name" -l "h_rt=$walltime" -v "PRETRAIN_REQUEST,PRETRAIN_LAUNCH")
  if [[ -n $whole_nodes ]]; then
    command+=(-l "$whole_nodes=$nodes")
  else
    ((nodes > 1)) || pe=${one_node_pe:-smp}
    ((slots > 0)) || refuse "--cores must be 1 or more."
    ((nodes * slots == 1)) || command+=(-pe "${pe:-mpi}" $((nodes * slots)))
    ((gpus == 0)) || command+=(-l "$gpu_resource=1")
    [[ -z $memory ]] || command+=(-l "${memory_resource:-mem_free}=$((memory * 1024 / slots))M")
  fi
  command+=(${queue:+-q "$queue"} ${account:+"${account_option:--P}" "$account"} ${reservation:+-ar "$reservation"})
  command+=(${exclude:+-l "h=!(${exclude//,/|})"} ${logs:+-o "$logs/"} "${request[@]}")
}

MEGABYTES='function megabytes(size) { return int(size * 1024 ^ (index("KMGT", toupper(substr(size, length(size)))) - 2)) }'

# For sizes.sh. Only a host's own record has all of its GPUs, and not just the idle ones, so a few hosts stand for all.
describe_nodes() {
  local host
  sizes=$(ask_scheduler qhost -F "$gpu_resource" |
    awk -v gpus="$gpus" '/^[^ \t]/ { host = $1 } gpus + 0 ? /=/ : $3 ~ /^[0-9]+$/ { print host }' | head -n 16 | while read -r host; do
      ask_scheduler qconf -se "$host" | tr -s ', \\\n' '\n' | awk -F'[=(]' -v gpu="$gpu_resource" "$MEGABYTES"'
        !($1 in has) { has[$1] = $2 } END { print 0, has["num_proc"] + 0, has[gpu] + 0, megabytes(has["mem_total"]) }'
    done)
}

# For each slot, if the resource is consumable.
default_megabytes() {
  ask_scheduler qconf -sc | awk -v name="${memory_resource:-mem_free}" -v slots=$((gpus > 0 ? gpus : ${cores:-1})) "$MEGABYTES"'
    $1 == name && $6 == "YES" { print megabytes($7) * slots }'
}

# list_jobs USER,... Only the XML has whole names.
list_jobs() { qstat -xml -s prs -u "$1"; }

list_nodes() {
  local resources=()
  ! qconf -sc | grep -q "^$gpu_resource " || resources=(-F "$gpu_resource")
  qstat -xml -f "${resources[@]}" ${queue:+-q "$queue"}
}

cancel_jobs() { qdel "$@"; }
