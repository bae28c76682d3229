#!/usr/bin/env bash
# Trains one job with a worker for each Slurm task:
#   sbatch --nodes 4 --cpus-per-task 16 deploy/slurm.sh JOB OUT [DATA [options for weft train]]
# Every node must see this folder and DATA, which defaults to the job's folder, and have weft on its PATH.
#SBATCH --job-name weft
#SBATCH --ntasks-per-node 1
set -euo pipefail

export WEFT_JOB=${1:?give a job file} WEFT_OUT=${2:?give an output folder}
export WEFT_DATA=${3:-$(dirname "$1")}
shift $(($# < 3 ? $# : 3))

# A secret for this job alone, where every node can read it.
secrets=$(mktemp -d "$PWD/.weft-$SLURM_JOB_ID-XXXXXX")
trap 'rm -rf "$secrets"' EXIT
export WEFT_SECRET_FILE=$secrets/cluster.secret
weft keygen "$WEFT_SECRET_FILE"

# Jobs that share a node need different ports, and the kernel hands out those from 32768 up.
export WEFT_PORT=$((20000 + SLURM_JOB_ID % 10000))
WEFT_HEAD=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export WEFT_HEAD

task() {
  if [[ $SLURM_PROCID == 0 ]]; then
    exec weft train "$WEFT_JOB" --out "$WEFT_OUT" --data "$WEFT_DATA" --listen "0.0.0.0:$WEFT_PORT" \
      --workers "$SLURM_NTASKS" --servers 0 "$@"
  fi
  exec weft worker --join "$WEFT_HEAD:$WEFT_PORT" --rank "$SLURM_PROCID" --data "$WEFT_DATA"
}

# Workers outlive a failed job, so Slurm must end them.
srun --kill-on-bad-exit=1 --cpus-per-task "${SLURM_CPUS_PER_TASK:-1}" bash -c "$(declare -f task); task \"\$@\"" task "$@"
