"""Any input as a store that later commands can read at the disk's speed."""

from dataclasses import dataclass
from math import prod

from shoalkit.io.data import TABLE_COPY, as_anomalies, read
from shoalkit.io.files import Paths
from shoalkit.io.options import ReadOptions
from shoalkit.io.origin import with_climatology
from shoalkit.io.sparse import packed
from shoalkit.options import Output
from shoalkit.results.summary import Summary
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.outputs import reserve


@dataclass(kw_only=True)
class DataSummary(Summary):
    kind = "data"

    dtype: str

    def outcome(self) -> str:
        return f"({self.dtype})"


def ingest(inputs: Paths, to: Output, reading: ReadOptions, where: ClusterOptions) -> Summary:
    with reserve(to, inputs, "data") as outputs:
        data = read(inputs, reading, outputs.scratch, where.threads, None, where.memory)
        (*samples, width), dtype = data["features"].shape, str(data["features"].dtype)
        about = steps.about_input(data)
        summary = DataSummary(n_samples=prod(samples), n_features=width, dtype=dtype, **about)
        if (copy := outputs.scratch() / TABLE_COPY).exists():  # a large table is a store by now
            copy.rename(outputs.main.draft)
            return outputs.publish(summary, None)
        with steps.computing(where):
            data = as_anomalies(data, where.memory)
            climatology = data["features"].encoding["origin"].climatology
            outputs.write(
                packed(data if climatology is None else with_climatology(data, climatology))
            )
        return outputs.publish(summary, data.attrs)
