# shellcheck shell=bash disable=SC2034,SC2154  # variables are shared with submit.sh and the scheduler's file
# How many cores and how much memory a job asks for. `notes` collects what to say of that, in the form of the plan.
# A scheduler's describe_nodes sets `sizes` to a line for each node: IS_IN_QUEUE CORES GPUS MEGABYTES [GPU_TYPE].

GUESSED_CORES=4 # for each GPU: hardly a node has fewer
FEW_CORES=8
ABOUT_CORES=' -c ?[0-9]| --((min)?cpus|exclusive|hint|threads-per|ntasks)|ncpus=|select='
ABOUT_MEMORY=' --mem|mem[a-z_]*=|select='

note() { notes+=("$(printf '%-11s%s' "$1" "${*:2}")"); }

ask_scheduler() { timeout 15 "$@" 2>/dev/null; }

# Whether the site or the user says it in the scheduler's own words.
requests() { [[ " ${request[*]}" =~ $1 ]]; }

# Leaves in `sizes` the nodes that this job could get, the smallest share of cores first. A site may route jobs by
# their GPUs, so if its queue has no such node, all others count.
find_nodes() {
  [[ -z ${sizes+set} ]] || return 0
  sizes=
  ! type describe_nodes &>/dev/null || describe_nodes
  sizes=$(echo "$sizes" | awk -v gpus="$gpus" '
    $2 > 0 && $3 >= gpus + 0 { line[$1] = line[$1] int(gpus + 0 ? $2 * gpus / $3 : $2) " " $2 " " $4 " " $5 "\n" }
    END { printf "%s", (1 in line) ? line[1] : line[0] }' | sort -n)
}

choose_cores() {
  local share fewest
  [[ -z $cores$select$whole_nodes ]] || return 0
  ! requests "$ABOUT_CORES" || return 0
  if [[ $cores_per_gpu != auto ]]; then
    ((gpus == 0)) || [[ $scheduler == sge ]] ||
      note warning "no cores are asked for, and the default may be one. Give --cores, or set cores_per_gpu=auto in $site."
    return 0
  fi
  find_nodes
  if [[ -z $sizes ]]; then
    cores=$((GUESSED_CORES * (gpus > 0 ? gpus : 1)))
    note warning "$cores cores on each node is a guess, since the scheduler shows no such node. Give --cores."
    return
  fi
  read -r share fewest < <(echo "$sizes" | awk '{ share[NR] = $1; if (NR == 1 || $2 < fewest) fewest = $2 } END { print share[int((NR + 1) / 2)], fewest }')
  ((gpus > 0)) || share=$GUESSED_CORES
  cores=$((share > fewest ? fewest : share > 0 ? share : 1))
  ((gpus == 0)) || note request "$cores cores on each node, the share of its GPUs; --cores changes that"
}

# NODES GPUS CORES [GPU_TYPE]
job_for_plan() {
  local kind=${gpu_type:-$(echo "$sizes" | awk '{ kinds[$4] } END { for (kind in kinds) n++; if (n == 1) print kind }')}
  ((gpus > 0)) || kind=
  echo "$nodes $gpus ${cores:-0}${kind:+ $kind}"
}

# choose_memory GB LEAST_GB: what the plan counts on, and what will do.
choose_memory() {
  local needed=$1 least=$2 default most
  [[ $memory != 0 ]] && ! requests "$ABOUT_MEMORY" || return 0 # 0 is all of it
  [[ -z $memory ]] || ((memory < needed)) || return 0
  if [[ -n ${given[memory]}${given[memory_per_gpu]} ]]; then
    ((memory >= least)) || note warning "the run needs about $least GB on each node, and gets $memory. Raise --memory."
    return
  fi
  [[ -z $select$whole_nodes ]] || return 0
  find_nodes
  most=$(echo "$sizes" | awk '{ print int($3 / 1024) }' | sort -rn | head -n "$nodes" | tail -n 1)
  ((most >= needed)) || needed=$least # more only if the nodes are known to have it
  if [[ -z $memory ]]; then
    default=$(type default_megabytes &>/dev/null && default_megabytes)
    ((default > 0 && default < needed * 1024)) || return 0
  fi
  if ((most > 0 && most < needed)); then
    note warning "the run needs about $needed GB on each node, and the nodes have $most." \
      "Lower speed.cache_gb if you have set it, or else data.num_workers."
    needed=$most
  fi
  ((needed > ${memory:-0})) || return 0
  memory=$needed
  note request "$memory GB on each node, since the default is less; --memory changes that"
}

# Where no plan tells.
warn_of_few_cores() {
  ((gpus == 0 || ${cores:-0} == 0 || cores >= FEW_CORES * gpus)) ||
    note warning "$((cores / gpus)) cores a GPU may leave it waiting for data: ViT-B on an H100 needs about 11 on JPEGs." \
      "Raise --cores, if the nodes have more."
}
