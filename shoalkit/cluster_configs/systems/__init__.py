"""One class for each batch system. Its defaults are in NAME.yaml, in the folder above."""

from shoalkit.cluster_configs.systems import base, pbs, slurm

SYSTEMS: dict[str, type[base.BatchSystem]] = {
    "slurm": slurm.Slurm,
    "pbs": pbs.Pbs,
    "torque": pbs.Torque,
}
