# shellcheck shell=bash disable=SC2034,SC2154  # callers set `arguments`, and a site may set `runtime`
# Runs pretrain in PRETRAIN_IMAGE with the binds that a run needs, or a plain install if no image is named.

# shellcheck source=binds.sh
. "$launch/lib/binds.sh"

find_runtime() {
  if [[ -z $PRETRAIN_IMAGE ]]; then
    command -v pretrain >/dev/null || refuse "$HOSTNAME has no pretrain on its PATH. Name an image in PRETRAIN_IMAGE."
    return
  fi
  runtime=$(with_home "${PRETRAIN_RUNTIME:-${runtime:-$(command -v apptainer || command -v singularity)}}")
  PRETRAIN_IMAGE=$(with_home "$PRETRAIN_IMAGE")
  command -v "$runtime" >/dev/null ||
    refuse "$HOSTNAME has no ${runtime:-singularity or apptainer}. Load it in the site's set_up, or in PRETRAIN_SETUP."
  [[ $PRETRAIN_IMAGE != *://* ]] || pull_image
  [[ -e $PRETRAIN_IMAGE ]] || refuse "$HOSTNAME has no image $PRETRAIN_IMAGE. Check PRETRAIN_IMAGE."
  [[ $PRETRAIN_IMAGE == /* ]] || PRETRAIN_IMAGE=$PWD/$PRETRAIN_IMAGE
  export PRETRAIN_IMAGE
}

# Once, to a disk that all nodes share. From here on PRETRAIN_IMAGE names that file.
pull_image() {
  local folder file partial
  folder=$(with_home "${PRETRAIN_IMAGES:-$PWD/images}")
  file=$folder/${PRETRAIN_IMAGE//[^A-Za-z0-9._-]/_}.sif partial=$folder/.$HOSTNAME.$$.sif
  if [[ ! -e $file ]]; then
    say "pulling $PRETRAIN_IMAGE to $file" >&2
    if ! { mkdir -p "$folder" && "$runtime" pull "$partial" "$PRETRAIN_IMAGE" >&2 && mv "$partial" "$file"; }; then
      rm -f "$partial"
      refuse "cannot pull $PRETRAIN_IMAGE on $HOSTNAME. Pull it where there is a network, and name the file."
    fi
  fi
  PRETRAIN_IMAGE=$file
}

# With --budget, the arguments ask to tune instead of to train.
fit_or_tune() {
  local word
  for word in "${arguments[@]}"; do [[ ${word%%=*} != --budget ]] || { echo tune && return; }; done
  echo fit
}

# in_image SCRIPT WORD...: sets `container` to the command that runs this script of sh there. Call it in a subshell.
in_image() {
  local folder field special=$'[,:^"\\\n\r]|[^!-~]$' LC_ALL=C # --bind splits at these, and trims all kinds of spaces
  container=()
  if [[ -n $PRETRAIN_IMAGE ]]; then
    want_certificates
    for folder in "${folders[@]}"; do
      if [[ ! -e $folder ]]; then
        continue  # the node's check says so
      elif [[ $folder =~ $special ]]; then
        field=${folder//\"/\"\"}
        container+=(--mount "type=bind,\"source=$field\",\"destination=$field\"")
      else
        container+=(--bind "$folder")
      fi
    done
    container=("$runtime" --silent exec --nv "${container[@]}" --pwd "$PWD" "$PRETRAIN_IMAGE")
  fi
  container+=(/bin/sh -c "$1" sh "${@:2}")
}

# ask_pretrain ARRAY WORD...: its output, split at NULs. Returns its exit status.
# Both are marked, since a site's wrapper of the runtime may print lines of its own, and lose the status.
ask_pretrain() {
  local _words=() _status _first=0 _last
  read_list _words run_with_marks "${@:2}"
  _status=$? _last=$((${#_words[@]} - 1))
  while ((_first < _last)) && [[ ${_words[_first]} != '<pretrain>' ]]; do _first=$((_first + 1)); done
  while ((_last > _first)) && [[ ${_words[_last]} != '</pretrain>' ]]; do _last=$((_last - 1)); done
  if ((_last <= _first)); then
    printf %s "${_words[@]}" >&2
    ((_status != 0)) || echo "error: $runtime ended without running pretrain. Name another in PRETRAIN_RUNTIME." >&2
    return $((_status ? _status : 1))
  fi
  _status=${_words[_last - 1]}
  [[ -n ${_words[_last - 2]} ]] || _last=$((_last - 1))
  eval "$1=(\"\${_words[@]:_first + 1:_last - _first - 2}\")"
  return "$_status"
}

run_with_marks() {
  # shellcheck disable=SC2016
  in_image 'printf "\0<pretrain>\0"; pretrain "$@"; printf "\0%s\0</pretrain>\0" $?' "$@"
  exec_outside "${container[@]}"
}

# Takes this shell's place, with its signals and its exit status. Call it in a subshell.
# Apptainer serves an image through squashfuse, which any stop signal ends, however it is ignored or blocked here. PBS
# signals a job's whole session and some Slurms all its descendants, so the container runs apart from both.
pretrain_exec() {
  [[ -n $PRETRAIN_IMAGE ]] || exec_outside pretrain "$@"
  # shellcheck disable=SC2016
  hash setsid pkill 2>/dev/null || { in_image 'exec pretrain "$@"' "$@" && exec_outside "${container[@]}"; }
  local owner=$BASHPID session name who code heeded=() status=
  # Asked first: each question forks, and on a busy node pretrain would be running before the last trap is set.
  for name in TERM INT HUP USR1 USR2 QUIT; do [[ $(trap -p $name) == *"''"* ]] || heeded+=("$name"); done
  # Its output and its status go past a wrapper, on descriptors 5 and 6, unless that closes them.
  # shellcheck disable=SC2016
  in_image 'trap : TERM INT HUP USR1 USR2 QUIT; ! (: >&5) 2>/dev/null || exec >&5 5>&-
    (exec pretrain "$@" 6>&-); set -- $?; echo "pretrain $1" 2>/dev/null >&6; exit $1' "$@"
  exec 4<&0 5>&1
  exec 6< <(exec_outside setsid bash "$launch/lib/session.sh" "$owner" "${container[@]}" 6>&1 >&2 <&4 4<&- &)
  read -r session <&6 || exit
  # shellcheck disable=SC2064
  for name in "${heeded[@]}"; do trap "until pass_on $name; do :; done" "$name"; done
  {
    trap '' TERM INT HUP USR1 USR2
    while read -r who code; do
      [[ $who == runtime && -n $status ]] || status=$code
      [[ $who != runtime || -n $(inner_shell) ]] || break # a signal may have ended a wrapper alone
    done
    exit "${status:-137}"
  } <&6 &
  wait_out $!
  exit
}

inner_shell() { pgrep -o -s "$session" -f '^[^ ]*sh -c trap : '; }

# To pretrain alone, or to the runtime while that is starting. Fails if the next signal ends it before it ignores them.
pass_on() (
  trap '' TERM INT HUP USR1 USR2
  if shell=$(inner_shell); then pkill "-$1" -P "$shell"; else kill "-$1" -- "-$session" 2>/dev/null; fi || :
)
