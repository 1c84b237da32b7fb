# shellcheck shell=bash disable=SC2034,SC2154  # callers set `arguments`, and a site may set `binds`
# Collects in `folders` what the container must see.

# want PATH...: binds the folder of each that exists, and the far end of it or of links directly in it.
want() {
  local path
  for path; do
    [[ $path == /* ]] || path=$PWD/$path
    [[ -e $path ]] || continue
    want_folder "$path"
    want_folder "$(readlink -f "$path")"
    [[ ! -d $path ]] || while IFS= read -r -d '' path; do want_folder "${path%/*}"; done < <(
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
  local folder=${1:-/} known
  [[ -d $folder ]] || folder=$(dirname "$folder")
  until can_be_named "$folder"; do folder=$(dirname "$folder"); done
  # These would hide the image's own.
  [[ ! $folder =~ ^/(bin|dev|etc|lib|lib64|opt|proc|sbin|sys|usr|usr/(bin|lib|local|share))?/?$ ]] || return 0
  for known in "${folders[@]}"; do [[ $known != "$folder" ]] || return 0; done
  folders+=("$folder")
}

# Apptainer changes a CRLF, and bytes that are not UTF-8.
can_be_named() {
  [[ $1 != *$'\r\n'* ]] && { [[ $1 != *[![:ascii:]]* ]] || { printf %s "$1" | iconv -f UTF-8 -t UTF-8 &>/dev/null; (($? != 1)); }; }
}

# The image has other certificates than the host, in other places. Adds the host's to `folders`.
want_certificates() {
  local name path
  for name in SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE; do
    path=$(readlink -e -- "${!name}") || continue
    export "$name=$path"
    if [[ -d $path ]]; then want "$path"; elif [[ " ${folders[*]} " != *" $path "* ]]; then folders+=("$path"); fi
  done
  while IFS= read -r -d : path; do want ${path:+"$path"}; done < <(printf %s: "$SSL_CERT_DIR")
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
  ask_pretrain paths job paths -- "${arguments[@]}" || exit
  run_dir=${paths[0]}
  want_nearest "$run_dir"
  want "${paths[@]:1}"
}
