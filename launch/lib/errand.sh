#!/bin/bash
# shellcheck disable=SC2034,SC2154  # variables are shared with the site's and the scheduler's file
# One thing that a campaign needs done on the host. It decides nothing.
#   errand.sh FOLDER SECONDS user | hook WORD... | check FILE [OPTION...]
#   errand.sh FOLDER SECONDS describe|jobs|nodes|submit|cancel SITE [WORD...]

[[ $2 == 0 ]] || exec timeout --kill-after=5 "$2" bash "$0" "$1" 0 "${@:3}"

# shellcheck source=base.sh
. "$(dirname "$0")/base.sh"

cd "$1" || exit 1
errand=$3
shift 3

case $errand in
  user) exec id -un ;;
  check) exec_outside bash "$launch/campaign.sh" check "$@" ;;
  hook)
    said=$(exec_outside "$@" 2>&1) && exit
    status=$?
    printf '%s' "$said" >&2
    exit $status
    ;;
esac

submit_job() { exec_outside bash "$launch/submit.sh" --site "$site" --quick "$@"; }

if [[ $1 == local ]]; then
  # shellcheck source=server.sh
  . "$launch/lib/server.sh"
else
  load_site "$1"
  # Some sites have the scheduler's own commands in a module.
  [[ $errand == describe || $errand == submit ]] || prepare_host >&2
fi

case $errand in
  describe) echo "$scheduler ${gpus:-0} $check" ;;
  jobs) list_jobs "$2" ;;
  nodes) queue=${2:-$queue} reservation=${3:-$reservation} && list_nodes ;;
  submit) submit_job "${@:2}" ;;
  cancel) cancel_jobs "${@:2}" ;;
  *) refuse "there is no errand $errand. Is launch/ older than the image? Write it anew with pretrain init." ;;
esac
