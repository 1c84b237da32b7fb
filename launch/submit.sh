#!/bin/bash                                                                                                                                                                                                                                                         # Linux reads no further than the blanks, so a CR here does no harm.
# shellcheck disable=SC2028,SC2096,SC2034,SC2154  # variables are shared with the site's and the scheduler's file
cr=
[[ -z $cr ]] || { echo "error: launch/submit.sh has Windows line ends (CRLF). Run: sed -i 's/\\r//' launch/*.* launch/lib/*" >&2; exit 2; } # a CR ends up here

usage() {
  cat <<'END'
usage: launch/submit.sh --site SITE --time T [OPTION ...] --config FILE [--key value ...]

Checks the config, then submits a job that runs it to its end. PRETRAIN_IMAGE names the image.

  --site SITE       a name in launch/sites/, or a file; by default PRETRAIN_SITE
  --nodes N         1 by default
  --time T          of each job: 90m, 4h, 24:00:00; the site may have a default
  --gpus N, --cores N, --memory GB        for each node; the site has defaults
  --account A, --queue Q, --reservation R, --name NAME
  --exclude A,B     nodes to keep off
  --end MOMENT      by when the run has stopped for good, as `date -d` takes it
  --logs FOLDER     for the scheduler's own log
  --option WORD     one more word for sbatch or qsub; repeat it
  --quick           check only what needs no torch
  --dry_run         check, and show the scheduler's command
END
}

# shellcheck source=lib/base.sh
. "$(dirname "$(readlink -f "$0")")/lib/base.sh"
. "$launch/lib/container.sh"

declare -A given=([site]=$PRETRAIN_SITE [nodes]=1)
arguments=() options=()
[[ $# -gt 0 ]] || set -- --help
while [[ $# -gt 0 ]]; do
  [[ ! $1 =~ ^(--(site|nodes|time|gpus|cores|memory|account|queue|reservation|name|exclude|end|logs|option))=(.*)$ ]] ||
    set -- "${BASH_REMATCH[1]}" "${BASH_REMATCH[3]}" "${@:2}"
  case $1 in
    -h | --help) usage && exit ;;
    --) arguments+=("${@:2}") && break ;;
    --dry_run) dry_run=yes ;;
    --quick) given[check]=quick ;;
    --site | --nodes | --time | --gpus | --cores | --memory | --account | --queue | --reservation | --name | --exclude | --end | --logs | --option)
      [[ -n $2 ]] || refuse "$1 needs a value."
      if [[ $1 == --option ]]; then options+=("$2"); else given[${1#--}]=$2; fi
      shift
      ;;
    *) arguments+=("$1") ;;
  esac
  shift
done

[[ -n ${given[site]} ]] || refuse "give --site. --help says more."
load_site "${given[site]}"
for key in "${!given[@]}"; do [[ $key == site ]] || printf -v "$key" %s "${given[$key]}"; done
[[ -n $time ]] || refuse "give --time. --help says more."
seconds=$(seconds_in "$time") || refuse "--time must be like 90m, 4h or 24:00:00, not $time."
((seconds >= 20)) || refuse "--time $time leaves no time to train. Ask for more."
printf -v walltime '%02d:%02d:%02d' $((seconds / 3600)) $((seconds / 60 % 60)) $((seconds % 60))
[[ $nodes =~ ^[1-9][0-9]{0,8}$ ]] || refuse "--nodes must be a whole number from 1 on, not $nodes."
for key in gpus cores memory; do
  [[ ${!key} =~ ^(0|[1-9][0-9]{0,8})?$ ]] || refuse "--$key must be a whole number, not ${!key}."
done
[[ ${given[exclude]} =~ ^[A-Za-z0-9._,-]*$ ]] || refuse "--exclude takes names with commas between them, not $exclude."
if [[ -n ${given[end]} ]]; then
  PRETRAIN_END=$(date -d "$end" +%s 2>/dev/null) || refuse "--end must be like '2031-03-09 08:00', not $end."
  export PRETRAIN_END
fi
exclude=${given[exclude]} logs=$(with_home "${given[logs]}")
gpus=${gpus:-0} work_dir=$PWD
cores=${cores:-${cores_per_gpu:+$((cores_per_gpu * (gpus > 0 ? gpus : 1)))}}
memory=${memory:-${memory_per_gpu:+$((memory_per_gpu * (gpus > 0 ? gpus : 1)))}}
as_site "nodes name walltime exclude logs select" site_request
asked_cores=$cores asked_gpus=$gpus
request+=("${options[@]}")

prepare_host
find_runtime
derive_binds
(pretrain_exec job check -- "${arguments[@]}") || exit
[[ $check == quick ]] || (pretrain_exec "$(fit_or_tune)" "${arguments[@]}" --dry_run >/dev/null) || exit

name=${name:-$(basename "$run_dir")}
name=${name//[^A-Za-z0-9._-]/_}
[[ $name == [A-Za-z]* ]] || name=run-$name  # PBS and Grid Engine want a letter first
submit_command
if [[ -n $dry_run ]]; then
  printf '%q ' "${command[@]}" "$launch/$job_script"
  echo
  exit
fi
command -v "${command[0]}" >/dev/null || refuse "there is no ${command[0]} here. Is this a login node of that site?"
job_id=$(submit "$launch/$job_script") || exit
printf 'submitted job %s. Once it starts: tail -f %q\n' "$job_id" "$run_dir/job.log"
