#!/bin/bash
# shellcheck disable=SC2154  # derive_binds sets run_dir
# Trains on a server without a scheduler, in PRETRAIN_IMAGE or a plain install.
#   launch/local.sh --config FILE --gpus free:2 [--wait_for_gpus] [--detach] [--key value ...]

# shellcheck source=lib/base.sh
. "$(dirname "$(readlink -f "$0")")/lib/base.sh"
. "$launch/lib/container.sh"

arguments=() log=()
[[ $# -gt 0 ]] || set -- --help
for word; do
  case $word in
    -h | --help) show_help ;;
    --detach) detach=yes ;;
    *) arguments+=("$word") ;;
  esac
done

find_runtime
derive_binds
[[ -n $detach ]] || pretrain_exec "$(fit_or_tune)" "${arguments[@]}"

ask_pretrain said job check -- "${arguments[@]}" || exit
ask_pretrain log job log -- "${arguments[@]}" || exit
set -m  # its own process group, which a closing terminal does not signal
(
  trap '' HUP
  pretrain_exec "$(fit_or_tune)" "${arguments[@]}"
) </dev/null >>"${log[0]}" 2>&1 &
disown
printf 'process %s runs it. Follow it with: tail -f %q\n' $! "${log[0]}"
