#!/bin/bash
# shellcheck disable=SC2016,SC2034,SC2154  # variables are shared with the site's and the scheduler's file

usage() {
  cat <<'END'
usage: launch/submit.sh --site SITE --time T [OPTION ...] --config FILE [--key value ...]

Checks the config, then submits a job that continues in new jobs until the run is finished.
PRETRAIN_IMAGE names the container image. Without it, the job runs the pretrain on your PATH.

  --site SITE       the cluster: slurm, pbs, sge, another name in launch/sites/, or a file; by default PRETRAIN_SITE
  --nodes N         the number of nodes; by default 1
  --time T          the walltime of each job: 90m, 4h, 24:00:00; the site may have a default
  --gpus N          GPUs on each node; on Slurm also with a type, as a100:2
  --cores N         CPU cores on each node; by default the site's, or the GPUs' share of a node's cores
  --memory SIZE     memory on each node: 64G, or a number of GB; by default the site's, or more if the run needs it
  --account A       the account or project to charge
  --queue Q         the queue or partition
  --reservation R   the reservation to run in
  --name NAME       the job's name; by default that of run_dir
  --exclude A,B     nodes not to run on
  --end MOMENT      stop by then, and submit no further job: '2031-03-09 08:00', or anything that `date -d` takes
  --logs FOLDER     the folder for the scheduler's own log
  --option WORD     one more argument for sbatch or qsub; it can be repeated
  --quick           check the settings and paths, but not the model or the data
  --dry_run         submit nothing: check, and show what the run would do and the command that submits it

The usual flags of sbatch and qsub work too: -N, -t, -p, -A, -J, --partition, --walltime, --gres, --mem,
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
[[ -n ${given[site]} ]] || refuse "give --site: slurm, pbs, sge or your cluster's own. --help says more."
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
