# shellcheck shell=bash disable=SC2034,SC2154  # variables are shared with job.sh, submit.sh and the site
# PBS: what a job has, how it continues, how it is submitted, and what a campaign asks.

start_by=${start_by:-pbsdsh} job_script=multinode.pbs submits_successors=yes

# A job's PATH may lack PBS's commands, or find Grid Engine's of the same names first.
pbs_bin=$(sed -n 's/^PBS_EXEC=//p' "${PBS_CONF_FILE:-/etc/pbs.conf}" 2>/dev/null)/bin
[[ ! -x $pbs_bin/pbsdsh || $PATH == "$pbs_bin":* ]] || export PATH=$pbs_bin:$PATH

# read_attributes SECONDS. qstat wraps long lines.
read_attributes() { attributes=$(patiently "$1" qstat -f "$job_id" | sed -z 's/\n\t//g'); }

attribute() { printf '%s\n' "$attributes" | sed -n "s/^ *$1 = //p"; }

describe_job() {
  local limit began all_gpus
  job_id=$PBS_JOBID
  [[ -r $PBS_NODEFILE ]] || return
  mapfile -t hosts < <(awk '!seen[$0]++' "$PBS_NODEFILE")
  read_attributes 60
  began=$(attribute stime)
  began=$([[ -n $began ]] && date -d "$began" +%s 2>/dev/null) || began=$(($(date +%s) - SECONDS))
  if limit=$(seconds_in "$(attribute Resource_List.walltime)"); then deadline=$((began + limit)); else deadline_by_walltime "$began"; fi
  # Each chunk is a line of exec_host, such as node1/0*8.
  mapfile -t host_cores < <(attribute exec_host | tr + '\n' | awk -F'[/*]' \
    '!($1 in cores) { order[n++] = $1 } { cores[$1] += $3 ? $3 : 1 } END { for (i = 0; i < n; i++) print cores[order[i]] }')
  all_gpus=$(attribute Resource_List.ngpus)
  [[ ! $all_gpus =~ ^[1-9][0-9]*$ ]] || asked_gpus=$(((all_gpus + ${#hosts[@]} - 1) / ${#hosts[@]}))
  [[ $PBS_ENVIRONMENT != PBS_BATCH ]] || is_batch=yes
}

# An ordinary user cannot requeue, so a successor is submitted. PBS itself reruns a job whose first node dies.
continue_job() {
  local successor resource value
  if [[ ${#command[@]} -eq 0 ]]; then
    [[ -n $attributes ]] || read_attributes 600
    [[ -n $attributes ]] || return
    command=(qsub -N "$(attribute Job_Name)" -q "$(attribute queue)")
    for resource in select place walltime; do
      value=$(attribute "Resource_List.$resource") && command+=(${value:+-l "$resource=$value"})
    done
    value=$(attribute project) && [[ $value == _pbs_project_default ]] || command+=(${value:+-P "$value"})
    value=$(attribute Account_Name) && command+=(${value:+-A "$value"})
    value=$(attribute group_list) && command+=(${value:+-W "group_list=$value"})
    command+=(-v "PRETRAIN_REQUEST,PRETRAIN_LAUNCH${RTYPE:+,RTYPE}")
  fi
  successor=$(patiently 600 submit -W "depend=afterany:$job_id" "$0") || return
  say "job $successor continues it"
}

submit_command() {
  local chunk=${cores:+:ncpus=$cores}${memory:+:mem=${memory}gb} chunks
  ((gpus == 0)) || chunk+=:ngpus=$gpus
  chunks=$(chunks_on_other_hosts "$chunk$chunk_extras") || chunks=$nodes$chunk$chunk_extras
  command=(qsub -N "$name" -l "select=${select:-$chunks}" -l "walltime=$walltime" ${logs:+-o "$logs/"})
  [[ -n $select ]] || command+=(-l place=scatter)
  queue=${reservation:-$queue}
  command+=(${queue:+-q "$queue"} ${account:+"${account_option:--A}" "$account"})
  command+=(-v "PRETRAIN_REQUEST,PRETRAIN_LAUNCH${RTYPE:+,RTYPE=$RTYPE}" "${request[@]}")
}

# PBS cannot be told which hosts to avoid, only which to take. So while one to avoid is idle, this names idle others.
# Not where hosts are cut into vnodes such as node1[0], since a chunk may need more than one of those.
chunks_on_other_hosts() {
  [[ -n $exclude ]] || return
  list_nodes 2>/dev/null | awk -v RS= -v avoid=",$exclude," -v nodes="$nodes" -v gpus="$gpus" -v chunk="$1" -v reserved="$reservation" '
    index($1, "[") { is_cut = 1 }
    !/\n +state = free(\n|$)/ || /\n +jobs = / || (!reserved && /\n +(resv|queue) = /) { next }
    index(avoid, "," $1 ",") { is_needed = 1; next }
    (match($0, /available\.ngpus = [0-9]+/) ? substr($0, RSTART + 18, RLENGTH - 18) + 0 : 0) < gpus + 0 { next }
    found < nodes { chunks = chunks (found++ ? "+" : "") "1:vnode=" $1 chunk }
    END { if (is_needed && !is_cut && found == nodes) print chunks; else exit 1 }'
}

MEGABYTES='function megabytes(size) { return int(size * 1024 ^ (index("kmgt", tolower(substr(size, length(size) - 1, 1))) - 2)) }'

# For sizes.sh. A host may be cut into vnodes. The queue's own limits come before the server's.
describe_nodes() {
  local own=$queue server
  server=$(ask_scheduler qstat -Bf)
  [[ -n $own ]] || own=$(attributes=$server attribute default_queue)
  limits=$([[ -z $own ]] || ask_scheduler qstat -Qf "$own"; echo "$server")
  sizes=$(ask_scheduler pbsnodes -av | awk -v RS= -v queue="$own" -v nodes="$nodes" \
    -v most="$(attributes=$limits attribute resources_max.ncpus | head -n 1)" "$MEGABYTES"'
    function field(key, found) { if (!match($0, key " = [^\n]*")) return ""; found = substr($0, RSTART, RLENGTH); sub(/[^=]*= /, "", found); return found }
    {
      host = field("available.host"); if (host == "") host = $1
      cores[host] += field("available.ncpus"); gpus[host] += field("available.ngpus"); memory[host] += megabytes(field("available.mem"))
      if (queue != "" && index("," field(" queue") "," field("available.([Qq]list|queue_list)") ",", "," queue ",")) is_in[host] = 1
    }
    END { for (host in cores) print is_in[host] + 0, (most + 0 && most / nodes < cores[host] ? int(most / nodes) : cores[host]), gpus[host], memory[host] }')
}

default_megabytes() {
  echo "$limits" | awk -v nodes="$nodes" "$MEGABYTES"'
    $1 == "default_chunk.mem" { print megabytes($3); exit }
    $1 == "resources_default.mem" { print int(megabytes($3) / nodes); exit }'
}

# list_jobs USER,... If a job ends between the two commands, both are given again, so its successor is never missed.
list_jobs() {
  local listed ids status
  [[ $1 != *,* ]] || qstat -Bf | grep -q 'query_other_jobs = True' || refuse_hidden_jobs "$1"
  for _ in 1 2 3; do
    listed=$(qselect -u "$1") || return
    mapfile -t ids <<<"$listed"
    [[ -z $listed ]] || listed=$(qstat -f "${ids[@]}")
    status=$?
    ((status == 35 || status == 153)) || break  # finished, and unknown
  done
  printf '%s\n' "$listed"
  return "$status"
}

list_nodes() { pbsnodes -av | awk -v RS= -v 'ORS=\n\n' -v id="${reservation%%.*}" '!id || $0 ~ "resv = (.*, )?" id "[.]"'; }

cancel_jobs() { qdel "$@"; }
