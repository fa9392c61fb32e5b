#!/usr/bin/env bash
# The whole study on SLURM:   sbatch slurm/ablate.sh [EXPERIMENT...] [OPTIONS of xpe run]
# This job only submits the first workers and its own successor, so it needs no GPU. See docs/slurm.md.
#SBATCH --job-name=xpe
#SBATCH --output=xpe-%j.log
#SBATCH --time=30
#SBATCH --mem=16G
set -euo pipefail

# In a batch job $0 is a spooled copy, so look where the job was submitted from, and where its script lay.
script=$(squeue --noheader --jobs="${SLURM_JOB_ID:-0}" --format=%o 2> /dev/null) || true
for project in "${SLURM_SUBMIT_DIR:-$PWD}" "$(dirname "${script:-$0}")/.."; do
  [ -f "$project/slurm/ablate.sh" ] && break
done
if [ ! -x "$project/.venv/bin/xpe" ]; then
  printf 'xpe: there is no .venv yet. On a login node, type: make -C %q setup\n' "$(realpath "$project")" >&2
  exit 2
fi

export XPE_SITE=${XPE_SITE:-$project/slurm/site.toml}
export XPE_EXPERIMENTS="01 02 03 04 05 06 07 09" # unless others are named
exec "$project/.venv/bin/xpe" run --slurm --profile paper "$@"
