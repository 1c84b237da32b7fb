# shellcheck shell=bash disable=SC2028,SC2034,SC2154  # variables are shared with the other files
# What every script needs: errors, durations, and passing variables on. All of launch/ runs on bash 4.2.
set +aefuC +o pipefail # as from bash -u, BASH_ENV or an exported SHELLOPTS
crlf=$(grep -ls $'\r' "$(dirname "${BASH_SOURCE[0]}")"/{*.sh,../{campaign,cleanup,local,multinode,submit}.*} | head -n 1) # these three comments take a CR
[[ -z $crlf ]] || { echo "error: $crlf has Windows line ends (CRLF). Run: sed -i 's/\\r//' launch/*.* launch/lib/*" >&2; exit 2; } #

shopt -u failglob nullglob nocasematch
launch=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=site.sh
. "$launch/lib/site.sh"
# shellcheck source=variables.sh
. "$launch/lib/variables.sh"
HOSTNAME=$(uname -n)  # a scheduler may have copied another host's

# How Slurm, PBS and Grid Engine say that they gave no answer, in lower case.
NO_ANSWER='timed out|timeout|unable to (contact|send)|cannot connect|connection|communication|commlib error|gdi request'
NO_ANSWER+='|zero bytes|socket error|message (send|receive) failure|end of (file|message)|protocol (failure|error|authentication)'
NO_ANSWER+='|temporarily|try again|please retry|standby mode'

say() { echo "job: $*" || :; }

refuse() {
  echo "error: $*" >&2
  exit 2
}

# The comment at the top of the script.
show_help() { sed -n '1d; /^# shellcheck/d; /^#/!q; s/^# //p' "$0" && exit; }

# The shell leaves a ~ alone in quotes, after --flag=, and after a comma of qsub -v.
with_home() { if [[ $1 == \~ || $1 == \~/* ]]; then printf %s "$HOME${1:1}"; else printf %s "$1"; fi; }

# wait_out PID: a trapped signal ends a plain wait early. Returns its exit status.
wait_out() {
  while kill -0 "$1" 2>/dev/null; do wait "$1"; done
  wait "$1"
}

# read_list ARRAY COMMAND...: the command's output, split at NULs. Returns its exit status.
read_list() {
  local word _items=() _count
  while IFS= read -r -d '' word; do _items+=("$word"); done < <(
    ("${@:2}")
    printf '\0%s\0' $?
  )
  _count=$((${#_items[@]} - 1))
  [[ -n ${_items[_count - 1]} ]] || _count=$((_count - 1))
  eval "$1=(\"\${_items[@]:0:_count}\")"
  return "${_items[${#_items[@]} - 1]}"
}

# patiently SECONDS COMMAND...: asks a busy scheduler again, with pauses of about that long in all. A refusal is final.
patiently() {
  local complaint status pause=1 left=$1
  while :; do
    { complaint=$("${@:2}" 2>&1 >&3 3>&-); } 3>&1
    status=$?
    [[ -z $complaint || $status == 127 ]] || echo "$complaint" >&2
    [[ $status != 0 && $left -gt 0 && ${complaint,,} =~ $NO_ANSWER ]] || return $status
    say "the scheduler gave no answer; asking again in $pause s" >&2
    sleep $pause
    left=$((left - pause)) pause=$((pause < 16 ? pause * 2 : 30))
  done
}

# seconds_in 90s | 1h30m | 2d | 24:00:00 | 2-00:00:00
seconds_in() {
  local part=() number='[0-9]{1,9}'
  [[ $1 =~ ^(${number}d)?(${number}h)?(${number}m)?(${number}s)?$ && -n $1 ]] ||
    [[ $1 =~ ^($number-)?($number):([0-5]?[0-9]):([0-5]?[0-9])$ ]] || return
  part=("${BASH_REMATCH[@]%[-dhms]}")
  echo $((((10#0${part[1]} * 24 + 10#0${part[2]}) * 60 + 10#0${part[3]}) * 60 + 10#0${part[4]}))
}

# Some schedulers show their own log only after the job. Unlike tee, this takes the file up again after a full disk.
keep_log() {
  exec > >(
    trap '' TERM INT USR1 USR2 HUP PIPE XFSZ
    lost=0
    while IFS= read -r line || [[ -n $line ]]; do
      ((lost == 0)) || { printf '\njob: lines lost here to a full or failing disk: %s\n' $lost >&3 && lost=0; }
      printf '%s\n' "$line" >&3 || lost=$((lost + 1))
      printf '%s\n' "$line"
    done 2>/dev/null
  ) 2>&1
} 3>>"$1"

# For a shell, and as easy to read as may be.
quoted() {
  local LC_ALL=C
  if [[ $1 =~ ^[A-Za-z0-9_/.,:@%+-][A-Za-z0-9_/.,:@%+=-]*$ ]]; then
    printf %s "$1"
  elif [[ $1 == *[\'[:cntrl:]]* ]]; then
    printf %q "$1"
  else
    printf "'%s'" "$1"
  fi
}

# assignments NAME...: lines that set these variables again.
assignments() {
  local name all value gap
  for name; do
    all="${name}[@]" gap="$name=("
    for value in "${!all}"; do printf %s "$gap" && quoted "$value" && gap=' '; done
    [[ $gap != ' ' ]] || printf ')\n'
  done
}

# pack NAME...: these variables as one word that no scheduler or remote shell garbles. It is compressed, since
# Grid Engine cuts a variable at 10,000 characters and a site's PATH may have thousands.
pack() { assignments "$@" | gzip -n | base64 -w0; }

unpack() {
  local _lines
  _lines=$(base64 -d <<<"$1" | gzip -d) || refuse "the job's request arrived cut or garbled. Submit with a shorter PATH or fewer flags."
  eval "$_lines"
}

# The variables that go with a job to its other nodes and its successors. No secrets, since others can read
# command lines, and no folders that may be one node's own.
carried_variables() {
  local name
  carried=()
  for name in $(compgen -e); do
    case $name in
      NCCL_IB_PKEY) ;; # names a part of the network
      PRETRAIN_REQUEST | PRETRAIN_CORES | PRETRAIN_PLAN_FOR | *PASS* | *TOKEN* | *KEY* | *SECRET* | *DIR) continue ;;
      PRETRAIN_* | NCCL_* | GLOO_* | TORCH_* | PYTORCH_* | HF_* | PATH | PYTHONPATH) ;;
      APPTAINER_* | APPTAINERENV_* | SINGULARITY_* | SINGULARITYENV_*) ;;
      *) continue ;;
    esac
    carried+=("$name=${!name}")
  done
}

# All that a job needs to know of its submission.
request_lines() {
  carried_variables
  assignments site work_dir arguments walltime asked_cores asked_gpus submission ${submits_successors:+command} carried
}

# submit WORD...: runs `command` with the request, and prints the job's id.
submit() {
  local packed said status id
  packed=$(request_lines | gzip -n | base64 -w0)
  ((${#packed} <= ${longest_variable:-100000})) || refuse "the job's flags and PATH are too long to submit. Move flags into a config."
  said=$(PRETRAIN_REQUEST=$packed PRETRAIN_LAUNCH=$launch exec_outside "${command[@]}" "$@")
  status=$?
  # A site's filter may print lines of its own. Slurm may add ;CLUSTER.
  id=$(echo "$said" | sed -nE 's/^([0-9][^ ;]*)(;[^ ]*)?$/\1/p' | tail -n 1)
  [[ $said == "$id" || $said == "$id;"* ]] || echo "$said" >&2
  ((status == 0)) || return $status
  [[ -n $id ]] || { echo "error: ${command[0]} gave no job id. Look in the queue before you submit again." >&2 && return 1; }
  echo "$id"
}

# A queue that hides a colleague's jobs must not pass for one without them.
refuse_hidden_jobs() { refuse "this site hides other users' jobs, and this campaign has jobs of $1. Only they can run it."; }
