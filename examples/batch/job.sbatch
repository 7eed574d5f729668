#!/usr/bin/env bash
# sbatch job.sbatch [JOB.yaml]
#
# For a fit that outlasts the time limit, submit this several times. The jobs run one after
# another: each resumes the fit, and any that start after it has finished do nothing.
#SBATCH --job-name=shoalkit-fit
#SBATCH --dependency=singleton
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=01:00:00
#SBATCH --output=shoalkit-%j.log

# The job inherits your environment, so activate shoalkit's before you submit.
exec shoalkit run "${1:-job.yaml}"
