#!/bin/bash
# shellcheck disable=SC2016,SC2034,SC2154  # variables are shared with the site's and the scheduler's file

usage() {
  cat <<'END'
usage: launch/submit.sh --site SITE --time T [OPTION ...] --config FILE [--key value ...]

Checks the config, then submits a job that runs it to its end. PRETRAIN_IMAGE names the image.

  --site SITE       a name in launch/sites/, or a file; by default PRETRAIN_SITE
  --nodes N         1 by default
  --time T          of each job: 90m, 4h, 24:00:00; the site may have a default
  --gpus N          for each node; on Slurm also with a type, as a100:2
  --cores N         for each node; by default the site's, or the GPUs' share of a node
  --memory SIZE     for each node: 64G, or a number of GB; by default the site's, or more if the run needs it
  --account A, --queue Q, --reservation R, --name NAME
  --exclude A,B     nodes to keep off
  --end MOMENT      by when the run has stopped for good, as `date -d` takes it
  --logs FOLDER     for the scheduler's own log
  --option WORD     one more word for sbatch or qsub; repeat it
  --quick           check only what needs no torch
  --dry_run         check, and show the plan and a command that submits the job

The usual words of sbatch and qsub work too: -N, -t, -p, -A, -J, --partition, --walltime, --gres, --mem,
--cpus-per-task and their like. But -c is --config.
END
}

# shellcheck source=lib/base.sh
. "$(dirname "$(readlink -f "$0")")/lib/base.sh"
. "$launch/lib/container.sh"
. "$launch/lib/options.sh"
. "$launch/lib/sizes.sh"

# For a shell in which the site has not been set up.
show_command() {
  local word line=
  printf 'cd %s && {\n  PRETRAIN_REQUEST=$(gzip -n | base64 -w0) ' "$(quoted "$PWD")"
  for word in PATH "${!SBATCH_@}" "${!SLURM_@}" "${!PBS_@}" "${!SGE_@}"; do
    word=$word=$(printenv "$word") && [[ $first_environment != *$'\n'"$word"$'\n'* ]] || continue
    printf '%s=%s ' "${word%%=*}" "$(quoted "${word#*=}")"
  done
  printf 'PRETRAIN_LAUNCH=%s \\\n' "$(quoted "$launch")"
  for word in "${command[@]}" "$launch/$job_script"; do
    word=$(quoted "$word")
    [[ -z $line ]] || ((${#line} + ${#word} < 100)) || { echo " $line \\" && line=; }
    line+=" $word"
  done
  printf " %s\n} <<'END'\n%s\nEND\n" "$line" "$(request_lines)"
}

declare -A given=([site]=$PRETRAIN_SITE [nodes]=1)
arguments=() options=() notes=() first_environment=$'\n'$(printenv)$'\n' work_dir=$PWD
[[ $# -gt 0 ]] || set -- --help
read_options "$@"
[[ -n ${given[site]} ]] || refuse "give --site. --help says more."
load_site "${given[site]}"
apply_options
run_site_request >&2
request+=("${options[@]}")

prepare_host >&2
find_runtime
derive_binds
ask_pretrain said job check -- "${arguments[@]}" || exit
choose_cores
if [[ $check != quick ]]; then
  PRETRAIN_PLAN_FOR=$(job_for_plan) ask_pretrain plan "$(fit_or_tune)" "${arguments[@]}" --dry_run || exit
fi
needed=$(echo "${plan[0]}" | sed -n 's/^memory  *about \([0-9]\{1,9\}\) GB.*/\1/p' | head -n 1)
least=$(echo "${plan[0]}" | sed -n 's/^memory .*; \([0-9]\{1,9\}\) GB will do.*/\1/p' | head -n 1)
if [[ -n $needed ]]; then choose_memory "$needed" "${least:-$needed}"; else warn_of_few_cores; fi
printf '%s\n' "${plan[0]}" "${notes[@]}" | awk -v all="$dry_run" '/^[^ ]/ { shown = all || /^warning / } shown && NF' >&2

asked_cores=$cores asked_gpus=$gpus
name=${name:-$(basename "$run_dir")}
name=${name//[^A-Za-z0-9._-]/_}
[[ $name == [A-Za-z]* ]] || name=run-$name  # PBS and Grid Engine want a letter first
submit_command
[[ -z $dry_run ]] || { show_command && exit; }
command -v "${command[0]}" >/dev/null || refuse "there is no ${command[0]} here. Is this a login node of that site?"
job_id=$(submit "$launch/$job_script") || exit
printf 'submitted job %s. Once it starts: tail -f %q\n' "$job_id" "$run_dir/job.log"
