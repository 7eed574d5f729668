"""The profile command's options. Each field is also a job file's key."""

from dataclasses import dataclass, fields, make_dataclass
from typing import Annotated, Any

from shoalkit.io.options import ReadOptions
from shoalkit.options import EstimatorOptions, K, ReportedOutput


@dataclass
class ProfileOutput(ReportedOutput):
    export: Annotated[str | None, "Also write each rank's group to this .csv or .parquet."] = None


@dataclass
class ProfileOptions(EstimatorOptions):
    k: K = "auto"
    threshold: Annotated[float, "A group's bottlenecks have a mean severity above this."] = 5.0
    metric: Annotated[str | None, "What to measure instead of exclusive time or severity."] = None
    resolution: Annotated[float | None, "Smaller differences are jitter; usually 2."] = None


_FOR_TABLES = "id columns drop var header delimiter decimal skip_rows na text_encoding".split()  # noqa: SIM905

# The part of ReadOptions that means something for a table of severities.
TableOptions: Any = make_dataclass(
    "TableOptions",
    [(f.name, f.type, f.default) for f in fields(ReadOptions) if f.name in _FOR_TABLES],
)
