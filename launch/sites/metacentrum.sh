# shellcheck shell=bash disable=SC2034,SC2154  # launch/lib reads and sets these
# MetaCentrum. From its documentation alone.
scheduler=pbs
gpus=1 cores_per_gpu=auto memory_per_gpu=16  # its own default is 400 MB
chunk_extras=:scratch_local=20gb
scratch_variable=SCRATCHDIR
check=quick         # no heavy work on a front end

site_request() {
  ((gpus == 0)) || chunk_extras+=:gpu_cap=compute_75  # the oldest that the default image supports
}
