# shellcheck shell=bash disable=SC2034,SC2154  # variables are shared with the site's and the scheduler's file
# What the three job scripts share. They start an agent on each node and one lead, and the lead decides the rest.

# shellcheck source=base.sh
. "$(dirname "${BASH_SOURCE[0]}")/base.sh" # checks for CRLF
. "$launch/lib/container.sh"
. "$launch/lib/remote.sh"

WANTS_NEW_JOB=100  # in the lead's exit status
LAST_WORDS_SECONDS=45
CONTINUING_SECONDS=3
TOO_SHORT_SECONDS=20

# run_job SCHEDULER ARGUMENT...
run_job() {
  local words=() status
  trap : PIPE # nobody may be reading
  take_request "$@"
  describe_job
  [[ ${#hosts[@]} -gt 0 ]] || refuse "this is no $1 job. Submit it, use launch/submit.sh, or use launch/local.sh."
  ! is_past_end || { say "the run's end, $(date -d "@$PRETRAIN_END" '+%F %T'), has come" && exit 75; }
  margin_seconds=$(margin_within $((${deadline:-0} - $(date +%s))))
  submission=${submission:-$job_id} start_by=${PRETRAIN_START_BY:-$start_by}
  type "start_by_$start_by" &>/dev/null || refuse "PRETRAIN_START_BY must be srun, pbsdsh, qrsh, mpirun or ssh, not $start_by."
  prepare_host
  find_runtime
  derive_binds
  ask_pretrain words job log -- "${arguments[@]}" || exit
  log=${words[0]}
  keep_log "$log"
  say "$job_id began $(date '+%F %T') on ${hosts[*]}${deadline:+, with $((deadline - $(date +%s))) s left}"
  [[ -n $deadline || -z $is_batch ]] || say "warning: no walltime is known, so it stops only when it is signalled"
  ask_pretrain words job begin "$scheduler" "$job_id" "$submission" "${hosts[@]}" -- "${arguments[@]}" || exit
  job_folder=${words[0]}
  start_agents
  lead
  status=$?
  await_agents
  ((status == WANTS_NEW_JOB + 75 || status == WANTS_NEW_JOB + 1)) || exit "$status"
  go_on $((status - WANTS_NEW_JOB))
}

# That of submit.sh's --end. A run stops early enough to save, so the last seconds count as past.
is_past_end() { [[ -n $PRETRAIN_END ]] && (($(date +%s) > PRETRAIN_END - TOO_SHORT_SECONDS)); }

# deadline_by_walltime [START], for a scheduler that does not tell. Without a start, the job began with this shell.
deadline_by_walltime() {
  local limit
  limit=$(seconds_in "$walltime") && deadline=$((${1:-$(date +%s) - SECONDS} + limit))
}

# A short job gives up a quarter of its time at most.
margin_within() { echo $(($1 / 4 < margin_seconds ? $1 / 4 : margin_seconds)); }

# From submit.sh or a parent job, or else from the command line and variables.
take_request() {
  local config more=() expected=$1
  work_dir=$PWD
  [[ $PBS_ENVIRONMENT != PBS_BATCH || $expected != pbs ]] || work_dir=$PBS_O_WORKDIR
  # Batch jobs of PBS and Grid Engine start with a bare PATH.
  export PATH=${PBS_O_PATH:+$PBS_O_PATH:}${SGE_O_PATH:+$SGE_O_PATH:}$PATH
  if [[ -n $PRETRAIN_REQUEST ]]; then
    unpack "$PRETRAIN_REQUEST"
    export "${carried[@]}"
  else
    site=${PRETRAIN_SITE:-$expected} arguments=()
    IFS=: read -ra more <<<"$PRETRAIN_CONFIG"
    for config in "${more[@]}"; do arguments+=(--config "$config"); done
    [[ $expected != pbs || $PRETRAIN_ARGS != *\\* ]] || refuse "PBS garbles quotes in PRETRAIN_ARGS. Use a config, or submit.sh."
    read_list more xargs -r printf '%s\0' <<<"$PRETRAIN_ARGS" || refuse "the quotes in PRETRAIN_ARGS do not match."
    arguments+=("${more[@]}" "${@:2}")
  fi
  [[ ${#arguments[@]} -gt 0 ]] || refuse "there is no config. Give --config FILE, or name it in PRETRAIN_CONFIG."
  cd "$work_dir" || exit 2
  load_site "$site"
  [[ $scheduler == "$expected" ]] || refuse "$site is a site for $scheduler, but this script is for $expected."
}

start_agents() {
  local at host node_cores own_log first_host=${hosts[0]}
  agents=()
  carried_variables
  for at in "${!hosts[@]}"; do
    host=${hosts[at]} node_cores=${asked_cores:-${host_cores[at]:-$cores}} own_log=
    [[ $start_by != pbsdsh ]] || is_this_host "$host" || own_log=$log  # PBS does not hand a task's output back
    {
      trap : TERM INT USR1 USR2 HUP
      start_on "$host" /bin/bash "$launch/lib/node.sh" \
        "$(pack site work_dir carried arguments folders job_folder job_id first_host host node_cores asked_gpus own_log)" </dev/null
      touch "$job_folder/ended-$host"
    } &
    agents+=($!)
  done
}

lead() {
  local pid address=${hosts[0]} status stop_at=${deadline:+$((deadline - margin_seconds))}
  [[ -z $PRETRAIN_END ]] || ((PRETRAIN_END > ${stop_at:-PRETRAIN_END})) || stop_at=$PRETRAIN_END
  is_this_host "$address" || address=$HOSTNAME  # as in salloc, whose shell may be on a login node
  pretrain_exec job lead "$job_folder" "$address" ${stop_at:+"$stop_at"} -- "${arguments[@]}" </dev/null &
  pid=$!
  trap 'ended_at=$(date +%s); kill -TERM $pid 2>/dev/null' TERM USR2 HUP
  trap 'ended_at=$(date +%s); kill -INT $pid 2>/dev/null' INT
  trap 'kill -USR1 $pid 2>/dev/null' USR1
  wait_out $pid
}

# They remove their scratch first. The command that started a dead node may never return.
await_agents() {
  local pid left=$LAST_WORDS_SECONDS limit=$((SECONDS + LAST_WORDS_SECONDS))
  # Enough of the walltime must be left to continue.
  [[ -z $deadline ]] || left=$((deadline - $(date +%s) - CONTINUING_SECONDS))
  ((left >= LAST_WORDS_SECONDS)) || limit=$((SECONDS + left))
  for pid in "${agents[@]}"; do
    while kill -0 "$pid" 2>/dev/null && ((SECONDS < limit)); do sleep 0.2; done
  done
  rm -f "$job_folder"/ended-*
}

# go_on STATUS. A cancellation and the end of the walltime send the same signal, so the clock tells them apart.
go_on() {
  if [[ -n $ended_at ]] && ((ended_at < ${deadline:-ended_at + 9} - 2)); then
    say "it was ended from outside, so it does not continue by itself"
  elif [[ -z $is_batch ]] || is_past_end; then
    say "the same command continues"
  else
    continue_job || say "it cannot continue by itself here. Submit it again to go on"
  fi
  exit "$1"
}
