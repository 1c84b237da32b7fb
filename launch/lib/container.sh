# shellcheck shell=bash disable=SC2034,SC2154  # callers set `arguments`, and a site may set `runtime` and `binds`
# Runs pretrain in PRETRAIN_IMAGE with the binds that a run needs, or a plain install if no image is named.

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

# want PATH...: binds the folder of each that exists, and the far end of it or of links directly in it.
want() {
  local path
  for path; do
    [[ $path == /* ]] || path=$PWD/$path
    [[ -e $path ]] || continue
    want_folder "$path"
    want_folder "$(readlink -f "$path")"
    [[ ! -d $path ]] || while IFS= read -r -d '' path; do want_folder "$(dirname "$path")"; done < <(
      find "$path/" -maxdepth 1 -type l -print0 2>/dev/null | xargs -0r readlink -ez
    )
  done
}

# want_nearest PATH: both ends of the nearest folder that exists, for what is yet to be written.
want_nearest() {
  local path=${1:-/}
  until [[ -e $path ]]; do path=$(dirname "$path"); done
  want_folder "$(readlink -f "$path")"
  want_folder "$path"
}

want_folder() {
  local folder=$1 known
  [[ -d $folder ]] || folder=$(dirname "$folder")
  # These would hide the image's own.
  [[ ! $folder =~ ^/(bin|dev|etc|lib|lib64|opt|proc|sbin|sys|usr|usr/(bin|lib|local|share))?/?$ ]] || return 0
  for known in "${folders[@]}"; do [[ $known != "$folder" ]] || return 0; done
  folders+=("$folder")
}

# want_config WORD FOLDER: the file that WORD means there, by path or by name, and all that it extends.
# The image cannot tell us, since it does not see them yet. See settings/configs.py for the rules.
want_config() {
  local path library=$2/ word
  path=$(with_home "$1")
  [[ $path == /* ]] || path=$2/$path
  if [[ $library == */configs/* ]]; then library=${library%/configs/*}/configs; else library+=configs; fi
  if [[ ! -f $path ]]; then
    path=$library/$1.yaml
    [[ -f $path ]] || return 0  # the image has it, or will say that it is missing
    want "$library"
  fi
  want "$path"
  path=$(readlink -f "$path")
  [[ $configs_seen != *"<$path>"* ]] || return 0
  configs_seen+="<$path>"
  while IFS= read -r word; do want_config "$word" "$(dirname "$path")"; done < <(
    # From `extends:` to the next key. A stray word does no harm, since it names no file.
    tr -d '\r' <"$path" | awk '/^[^ #-]/ { on = sub(/^[^#a-z]*extends"? *:/, "") } on' |
      sed -E 's/(^| )#.*//; s/^ *- //' | tr ',[]' '\n' | sed -E "s/^[ \"']+|[ \"']+$//g; /^$/d"
  )
}

# Only the image can read a config, and only then is it known what else to bind. Sets run_dir and folders.
derive_binds() {
  local at paths=() configs_seen=
  folders=()
  want_nearest "$PWD"
  for at in "${binds[@]}"; do [[ -e $at ]] || say "warning: $HOSTNAME has no $at, which the site binds" >&2; done
  want "${binds[@]}" ${PRETRAIN_CACHE:+"$PRETRAIN_CACHE"}
  for at in "${!arguments[@]}"; do
    case ${arguments[at]} in
      --config | -c) want_config "${arguments[at + 1]}" "$(pwd -P)" ;;
      --config=*) want_config "${arguments[at]#*=}" "$(pwd -P)" ;;
    esac
  done
  read_list paths pretrain_exec job paths -- "${arguments[@]}" || exit
  run_dir=${paths[0]}
  want_nearest "$run_dir"
  want "${paths[@]:1}"
}

# With --budget, the arguments ask to tune instead of to train.
fit_or_tune() {
  local word
  for word in "${arguments[@]}"; do [[ ${word%%=*} != --budget ]] || { echo tune && return; }; done
  echo fit
}

# Replaces this shell, so that signals reach pretrain. Call it in a subshell.
pretrain_exec() {
  [[ -n $PRETRAIN_IMAGE ]] || exec_outside pretrain "$@"
  local folder quoted options=()
  for folder in "${folders[@]}"; do
    if [[ ! -d $folder ]]; then
      continue  # the node's check says so
    elif [[ $folder == *[,:\"\\]* ]]; then
      quoted=${folder//\"/\"\"}
      options+=(--mount "type=bind,\"source=$quoted\",\"destination=$quoted\"")
    else
      options+=(--bind "$folder")
    fi
  done
  exec_outside "$runtime" --silent exec --nv "${options[@]}" --pwd "$PWD" "$PRETRAIN_IMAGE" pretrain "$@"
}
