# shellcheck shell=bash disable=SC2034,SC2154  # variables are shared with submit.sh and the site
# Reads submit.sh's command line, also in the words of sbatch and qsub. What it does not know is for pretrain.

# option_name FLAG VALUE: ours for it, if it is one that takes a value.
option_name() {
  case $1 in
    --site | --nodes | --time | --gpus | --cores | --memory | --account | --queue | --reservation | --name | --exclude | --end | --logs | --option) echo "${1#--}" ;;
    -N) if [[ $2 == [A-Za-z]* ]]; then echo name; else echo nodes; fi ;; # as for qsub, and for sbatch
    --nnodes | --num[-_]nodes) echo nodes ;;
    -t | --walltime) echo time ;;
    --gpu | --ngpus | --num[-_]gpus | --gpus[-_]per[-_]node) echo gpus ;;
    --cpus | --ncpus | --cpus[-_]per[-_]task | --cpus[-_]per[-_]node | --cores[-_]per[-_]node) echo cores ;;
    --cpus[-_]per[-_]gpu | --cores[-_]per[-_]gpu) echo cores_per_gpu ;;
    --mem[-_]per[-_]gpu | --memory[-_]per[-_]gpu) echo memory_per_gpu ;;
    --gpu[-_]type) echo gpu_type ;;
    -A | -P | --project) echo account ;;
    -p | --partition) echo queue ;;
    -J | --job[-_]name) echo name ;;
    -x) echo exclude ;;
    --mem | --gres | -q) echo "${1##*-}" ;;
    *) return 1 ;;
  esac
}

# Fills given, options and arguments.
read_options() {
  local key previous=
  while [[ $# -gt 0 ]]; do
    # A word after a flag of pretrain may be its value, whatever it looks like.
    if [[ $1 =~ ^(--[^=]+)=(.*)$ || $1 =~ ^(-[Nt])([0-9].*)$ || ($previous != --* && $1 =~ ^(-[APpJxq])(.+)$) ]]; then
      ! option_name "${BASH_REMATCH[1]}" >/dev/null || set -- "${BASH_REMATCH[@]:1}" "${@:2}"
    fi
    previous=
    if key=$(option_name "$1" "$2"); then
      [[ -n $2 ]] || refuse "$1 needs a value."
      if [[ $key == option ]]; then options+=("$2"); else take_option "$key" "$1" "$2"; fi
      shift
    else
      case $1 in
        -h | --help) usage && exit ;;
        --) arguments+=("${@:2}") && break ;;
        --dry[-_]run | --test-only) dry_run=yes ;;
        --quick) given[check]=quick ;;
        *) refuse_the_schedulers_flag "$1" "$2" && arguments+=("$1") && [[ $1 != *=* ]] && previous=$1 ;;
      esac
    fi
    shift
  done
}

# take_option NAME FLAG VALUE
take_option() {
  local key=$1 value=$3
  case $key in
    gres | gpus)
      [[ $key == gpus || $value =~ ^gpu(:[^,]*)?$ ]] || refuse "--gres takes only GPUs, as gpu:2. For others: --option $(quoted "--gres=$3")"
      [[ $key == gpus || $value =~ :[0-9]+$ ]] || value+=:1
      key=gpus value=${value#gpu:}
      [[ $value != free:* ]] || refuse "a job gets its GPUs from the scheduler. Write --gpus ${value#free:}."
      [[ $value != *:* ]] || given[gpu_type]=${value%:*} value=${value##*:}
      ;;
    mem | memory | memory_per_gpu)
      [[ $2 == --memory* || ! $value =~ ^[1-9][0-9]*$ ]] || refuse "give $2 a unit, as in ${value}G or ${value}M."
      [[ $key != mem ]] || key=memory
      [[ $value =~ ^[0-9]+$ ]] || value=$(gigabytes_in "$value") || refuse "$2 must be like 64G, 500M or 1T, not $3."
      ;;
    time) # Slurm's days-hours and days-hours:minutes
      [[ ! $value =~ ^[0-9]+-[0-9]+$ ]] || value+=:00
      [[ ! $value =~ ^[0-9]+-[0-9]+:[0-9]+$ ]] || value+=:00
      ;;
  esac
  # shellcheck disable=SC2004  # it has names for keys
  given[$key]=$value
}

# Rounded up.
gigabytes_in() {
  [[ ${1,,} =~ ^([0-9]{1,9}(\.[0-9]+)?)([mgt])(i?b)?$ ]] || return
  awk -v n="${BASH_REMATCH[1]}" -v unit="${BASH_REMATCH[3]}" 'BEGIN { n *= 1024 ^ (index("mgt", unit) - 2); print int(n) + (n > int(n)) }'
}

refuse_the_schedulers_flag() {
  local flag=${1%%=*} words=("$1")
  case $flag in
    -c | -c[0-9]*)
      [[ ! ${1#-c}${2%%-*} =~ ^[0-9]+$ || -e $2 || -e configs/$2.yaml ]] ||
        refuse "-c means --config here. For cores, write --cores ${BASH_REMATCH[0]}."
      return 0
      ;;
    -G | -G[0-9]* | --gpus-per-task) refuse "write --gpus N, for each node, in place of $flag." ;;
    -n | -n[0-9]* | --ntasks | --ntasks-per-* | --nproc[-_]per[-_]node | -pe)
      refuse "leave out $flag: pretrain starts a process for each GPU. Write --nodes N and --gpus N, for each node."
      ;;
    --mem-per-cpu) refuse "write --memory 64G, for each node, in place of $flag." ;;
    -o | -e) refuse "write --logs FOLDER in place of $flag. The run's own log is job.log in its run_dir." ;;
    -l) refuse "write --nodes, --time, --gpus, --cores and --memory in place of -l. For other resources: --option -l --option $(quoted "$2")" ;;
    --exclusive | --requeue | --hold) ;;
    -[CwdWmMa] | --qos | --constraint | --nodelist | --dependency | --mail-* | --begin | --comment | --array | --tmp | --nice | --clusters)
      [[ $1 == *=* ]] || words+=("$2")
      ;;
    *) return 0 ;;
  esac
  refuse "$flag is the scheduler's own. Pass it on with:$(for flag in "${words[@]}"; do printf ' --option %s' "$(quoted "$flag")"; done)"
}

# Over the site's settings.
apply_options() {
  local key
  if [[ -n ${given[q]} ]]; then # a queue for qsub, and a QOS for sbatch
    if [[ $scheduler == slurm ]]; then options+=("--qos=${given[q]}"); else given[queue]=${given[q]}; fi
  fi
  [[ -z ${given[gpu_type]} || $scheduler == slurm ]] ||
    refuse "only Slurm takes a type of GPU. Write --gpus ${given[gpus]:-N}, and choose the type with --queue or in the site's file."
  [[ -z ${given[cores_per_gpu]} ]] || cores=
  [[ -z ${given[memory_per_gpu]} ]] || memory=
  for key in "${!given[@]}"; do [[ $key == site || $key == q ]] || printf -v "$key" %s "${given[$key]}"; done
  [[ -n $time ]] || refuse "give --time, the walltime of each job, such as 12h."
  seconds=$(seconds_in "$time") || refuse "--time must be like 90m, 4h or 24:00:00, not $time."
  ((seconds >= 20)) || refuse "--time $time leaves no time to train. Ask for more."
  printf -v walltime '%02d:%02d:%02d' $((seconds / 3600)) $((seconds / 60 % 60)) $((seconds % 60))
  [[ $nodes =~ ^[1-9][0-9]{0,8}$ ]] || refuse "--nodes must be a whole number from 1 on, not $nodes."
  for key in gpus cores memory cores_per_gpu memory_per_gpu; do
    [[ ${!key} =~ ^(0|[1-9][0-9]{0,8})?$ || $key=${!key} == cores_per_gpu=auto ]] || refuse "--$key must be a whole number, not ${!key}."
  done
  [[ ${given[exclude]} =~ ^[A-Za-z0-9._,-]*$ ]] || refuse "--exclude takes names with commas between them, not $exclude."
  if [[ -n ${given[end]} ]]; then
    PRETRAIN_END=$(date -d "$end" +%s 2>/dev/null) || refuse "--end must be like '2031-03-09 08:00', not $end."
    export PRETRAIN_END
  fi
  exclude=${given[exclude]} logs=$(with_home "${given[logs]}") gpus=${gpus:-0}
  [[ $cores_per_gpu == auto ]] || cores=${cores:-${cores_per_gpu:+$((cores_per_gpu * (gpus > 0 ? gpus : 1)))}}
  memory=${memory:-${memory_per_gpu:+$((memory_per_gpu * (gpus > 0 ? gpus : 1)))}}
}
