#!/bin/bash
# Trains on all nodes and GPUs of a SLURM job, in batch or inside salloc, and requeues until the run is finished.
#   PRETRAIN_IMAGE=pretrain.sif sbatch -N 2 --gres gpu:4 -c 32 -t 4:00:00 launch/multinode.sh --config FILE [--key value ...]
#SBATCH --job-name=pretrain
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append

set +eu

# In batch this file is a copy, so its folder has to be looked for.
submitted_from() {
  local pause said
  [[ ! -f $PRETRAIN_LAUNCH/lib/job.sh && ! -f $(dirname "$0")/lib/job.sh ]] || return
  for pause in 2 8 20 30 0; do
    said=$(scontrol show job "$SLURM_JOB_ID" 2>&1) && break
    [[ $said =~ timed\ out|Unable\ to\ contact|Zero\ Bytes|temporarily|retry|standby ]] || break
    sleep $pause
  done
  echo "$said" | sed -n 's|^ *Command=\(.*\)/multinode\.sh.*|\1|p'
}
for launch in "${PRETRAIN_LAUNCH/#\~/$HOME}" "$(dirname "$0")" "$(submitted_from)" "$SLURM_SUBMIT_DIR/launch" "$SLURM_SUBMIT_DIR"; do
  if [[ -f $launch/lib/job.sh ]]; then
    # shellcheck source=lib/job.sh
    . "$launch/lib/job.sh"
    run_job slurm "$@"
  fi
done
echo "error: cannot find launch/ from $PWD. Name that folder in PRETRAIN_LAUNCH." >&2
exit 2
