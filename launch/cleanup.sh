#!/bin/bash
# Removes, over ssh, the scratch folders that killed jobs left on their nodes. Those of live jobs stay.
#   launch/cleanup.sh RUN_DIR_OR_A_FOLDER_OF_THEM ...

# shellcheck source=lib/base.sh
. "$(dirname "$(readlink -f "$0")")/lib/base.sh"
. "$launch/lib/container.sh"
. "$launch/lib/remote.sh"

[[ $# -gt 0 && $1 != -* ]] || show_help
find_runtime
want_nearest "$PWD"
want "$@"
# shellcheck disable=SC2034  # for start_on
left=() status=0 start_by=ssh
ask_pretrain left job leftovers "$@" || exit

# shellcheck disable=SC2016  # for the node's shell; on one line, since a login shell may be tcsh
remove='if [ ! -e "$1" ]; then echo "already gone"; elif [ ! -O "$1/lock" ]; then echo "not yours"; elif flock -n "$1/lock" rm -rf "$1"; then echo removed; else echo "in use"; fi'
for ((at = 0; at < ${#left[@]}; at += 2)); do
  host=${left[at]} folder=${left[at + 1]}
  # A colleague can edit the record, so it is not trusted to name what to remove.
  [[ $folder == /* && ${folder##*/} == pretrain-scratch-* ]] || continue
  outcome=$(start_on "$host" sh -c "$remove" sh "$folder") || outcome="cannot reach the node" status=1
  printf '%s %q: %s\n' "$host" "$folder" "$outcome"
done
exit $status
