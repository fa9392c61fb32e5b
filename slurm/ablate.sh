#!/usr/bin/env bash
# The whole study on SLURM:   sbatch slurm/ablate.sh [EXPERIMENT...] [OPTIONS of xpe run]
# This job only submits the first workers and its own successor, so it needs no GPU. See docs/slurm.md.
# It tries the backbone once, and gets the memory for that with its CPUs, since some sites refuse to be asked for any.
#SBATCH --job-name=xpe
#SBATCH --output=xpe-%j.log
#SBATCH --time=30
#SBATCH --cpus-per-task=4
set -euo pipefail

# In a batch job $0 is a spooled copy, so look where the job was submitted from, and where its script lay.
script=$(squeue --noheader --jobs="${SLURM_JOB_ID:-0}" --format=%o 2> /dev/null) || true
for project in "${SLURM_SUBMIT_DIR:-$PWD}" "$(dirname "${script:-$0}")/.."; do
  [ -f "$project/slurm/ablate.sh" ] && break
done
export XPE_SITE=${XPE_SITE:-$project/slurm/site.toml}

# The clone's own environment, or else the site's `python`, or else an active one, such as conda's.
python=$(sed -n -E "s/^ *python *= *(\"([^\"]*)\"|'([^']*)').*/\2\3/p" "$XPE_SITE" 2> /dev/null) || true
if [ -x "$project/.venv/bin/xpe" ]; then
  xpe=("$project/.venv/bin/xpe")
elif [ -n "$python" ]; then
  xpe=(bash -c "$python"' -m xpe "$@"' xpe)
elif command -v xpe > /dev/null; then
  xpe=(xpe)
else
  printf 'xpe: there is no .venv yet. On a login node, type: make -C %q setup\n' "$(realpath "$project")" >&2
  exit 2
fi

export XPE_EXPERIMENTS="01 02 03 04 05 06 07 09" XPE_PROFILE=paper # unless others are named
exec "${xpe[@]}" run --slurm "$@"
