#!/bin/bash
# Runs a table of runs from a login node or a server, with only bash and the image that PRETRAIN_IMAGE names.
#   launch/campaign.sh check|run|status|cancel|retry FILE [...]      ACTION --help says more

# shellcheck source=lib/base.sh
. "$(dirname "$(readlink -f "$0")")/lib/base.sh"
. "$launch/lib/container.sh"

# A request is a count and that many words, each ending in a NUL. An answer is a line with the exit status and the
# sizes of the two outputs, and then those. It ends when pretrain does, however that ends.
serve_errands() {
  local count word words status
  trap '' INT HUP
  spool=$(mktemp -d) || exit
  trap 'rm -rf "$spool"' EXIT
  trap exit TERM PIPE
  while IFS= read -r -d '' count; do
    words=()
    while ((${#words[@]} < count)); do
      IFS= read -r -d '' word || return
      words+=("$word")
    done
    mkdir -p "$spool"  # sites sweep /tmp, and a campaign may last weeks
    (exec_outside bash "$launch/lib/errand.sh" "${words[@]}") </dev/null 2>"$spool/complaint" | cat >"$spool/output"
    status=$((PIPESTATUS[0] ? PIPESTATUS[0] : PIPESTATUS[1])) # on a full disk, squeue would show an empty queue
    echo "$status $(wc -c <"$spool/output") $(wc -c <"$spool/complaint")"
    cat "$spool/output" "$spool/complaint"
  done
}

# Only the image can read the file, and it sees a config only once that is bound. So it is asked twice.
derive_campaign_binds() {
  local listed=() word
  want_nearest "$PWD"
  want "$1" "$home" "$home/runs" "$home/runs/campaigns" "$launch" ${PRETRAIN_CACHE:+"$PRETRAIN_CACHE"}
  # All actions compare the rows' settings with their folders'.
  ask_pretrain listed campaign needs "$1" configs || exit
  for word in "${listed[@]}"; do want_config "$word" "$home"; done
  if [[ $action == check ]]; then
    ask_pretrain listed campaign needs "$1" inputs || exit
    want "${listed[@]}"
  fi
  ask_pretrain listed campaign needs "$1" folder || exit
  for word in "${listed[@]}"; do want_nearest "$word"; done
}

# The site's set-up may be what brings singularity, so this one line is read without the image.
set_up_site() {
  local name
  name=$(LC_ALL=C sed -nE "s/\r//; s/ +#.*//; s/^(\xEF\xBB\xBF)?site: *[\"']?([^\"']*[^\"' ]).*/\2/p" "$1" 2>/dev/null)
  name=$(with_home "$name")
  [[ $name != */* || $name == /* ]] || name=$home/$name
  # shellcheck disable=SC2317,SC2329  # prepare_host calls it
  if [[ -f $(site_file "$name") ]]; then load_site "$name"; else set_up() { :; }; fi
  prepare_host >&2
}

action=$1 file=
[[ $# -gt 0 && $1 != -* ]] || show_help
for word in "${@:2}"; do [[ $word == -* ]] || file=${file:-$word}; done
path=$(readlink -m -- "${file:-.}") home=$(dirname "$path")
[[ $path != */configs/* ]] || home=${path%/configs/*}/  # see campaign/table.py
[[ -z $PRETRAIN_IMAGE ]] || set_up_site "$path"
find_runtime
[[ -z $PRETRAIN_IMAGE || -z $file ]] || derive_campaign_binds "$file"

coproc serve_errands
exec 8>"/dev/fd/${COPROC[1]}" 9<"/dev/fd/${COPROC[0]}"  # a plain copy would be closed on exec
export PRETRAIN_HOST_PIPES=8,9
pretrain_exec campaign "$@"
