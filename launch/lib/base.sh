# shellcheck shell=bash disable=SC2034  # the other files read what this one sets
# What every script needs: errors, durations, sites, and passing variables on. All of launch/ runs on bash 4.2.

launch=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
HOSTNAME=$(uname -n)  # a scheduler may have copied another host's

say() { echo "job: $*"; }

refuse() {
  echo "error: $*" >&2
  exit 2
}

# read_list ARRAY COMMAND...: the command's output, split at NULs. Returns its exit status.
read_list() {
  local word _items=()
  while IFS= read -r -d '' word; do _items+=("$word"); done < <(
    ("${@:2}")
    printf '%s\0' $?
  )
  eval "$1=(\"\${_items[@]:0:\${#_items[@]}-1}\")"
  return "${_items[${#_items[@]} - 1]##*$'\n'}"
}

# seconds_in 90s | 30m | 4h | 2d | 24:00:00 | 2-00:00:00
seconds_in() {
  local -A units=([s]=1 [m]=60 [h]=3600 [d]=86400)
  local part=()
  if [[ $1 =~ ^([0-9]+)([smhd])$ ]]; then
    echo $((10#${BASH_REMATCH[1]} * ${units[${BASH_REMATCH[2]}]}))
  elif [[ $1 =~ ^(([0-9]+)-)?([0-9]+):([0-5]?[0-9]):([0-5]?[0-9])$ ]]; then
    part=("${BASH_REMATCH[@]:2}")
    echo $((((10#0${part[0]} * 24 + 10#${part[1]}) * 60 + 10#${part[2]}) * 60 + 10#${part[3]}))
  else
    return 1
  fi
}

# Some schedulers show their own log only after the job.
keep_log() {
  exec > >(
    trap '' TERM INT USR1 USR2 HUP
    exec tee -a "$1"
  ) 2>&1
}

# pack NAME...: these variables as one word of hex, which no scheduler or remote shell can garble.
pack() {
  local name all value
  for name; do
    all="${name}[@]"
    printf '%s=(' "$name"
    for value in "${!all}"; do printf '%q ' "$value"; done
    printf ')\n'
  done | od -An -v -tx1 | tr -d ' \n'
}

# shellcheck disable=SC2001  # bash 4 cannot refer to what it matched
unpack() { eval "$(printf '%b' "$(sed 's/../\\x&/g' <<<"$1")")"; }

# The variables that go with a job to its other nodes and its successors. No secrets, since others can read
# command lines, and no folders that may be one node's own.
carried_variables() {
  local name
  carried=()
  for name in $(compgen -e); do
    case $name in
      PRETRAIN_REQUEST | PRETRAIN_CORES | *PASS* | *TOKEN* | *KEY* | *SECRET* | *DIR) ;;
      PRETRAIN_* | NCCL_* | GLOO_* | TORCH_* | PYTORCH_* | APPTAINER_* | SINGULARITY_* | PATH | PYTHONPATH)
        carried+=("$name=${!name}")
        ;;
    esac
  done
}

# load_site NAME | FILE. sites/slurm.sh explains the settings.
load_site() {
  site=$1
  [[ $site == */* ]] || site=$launch/sites/${site%.sh}.sh
  [[ -f $site ]] || refuse "there is no site $1. Give a file's path, or one of: $(cd "$launch/sites" && echo *.sh | sed 's/\.sh//g')."
  [[ $site == /* ]] || site=$PWD/$site
  margin_seconds=60 check=full
  # shellcheck disable=SC2317,SC2329  # a site may replace them
  { set_up() { :; } && site_request() { :; }; }
  # shellcheck source=/dev/null
  . <(LC_ALL=C sed '1s/^\xEF\xBB\xBF//; s/\r$//' "$site") || refuse "$site has an error."
  # shellcheck disable=SC2154
  [[ $scheduler =~ ^(slurm|pbs|sge)$ ]] || refuse "$site must set scheduler to slurm, pbs or sge."
  # shellcheck source=/dev/null
  . "$launch/lib/$scheduler.sh"
}

# On the login node and on every compute node, whose shell may not know `module` yet.
prepare_host() {
  # shellcheck source=/dev/null
  type module &>/dev/null || [[ ! -r /etc/profile.d/modules.sh ]] || . /etc/profile.d/modules.sh
  { set_up && eval "$PRETRAIN_SETUP"; } || refuse "the set-up lines of $site or PRETRAIN_SETUP failed on $HOSTNAME."
}

# All that a job needs to know of its submission.
pack_request() { pack site work_dir carried arguments command walltime cores submission; }

# A queue that hides a colleague's jobs must not pass for one without them.
refuse_hidden_jobs() { refuse "this site hides other users' jobs, and this campaign has jobs of $1. Their owner must drive it."; }
