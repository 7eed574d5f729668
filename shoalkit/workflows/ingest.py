"""Any input as a store that later jobs can read at the disk's speed."""

from math import prod
from typing import Any

from shoalkit.io.data import TABLE_COPY, read
from shoalkit.io.files import Paths
from shoalkit.io.options import ReadOptions
from shoalkit.io.output import store
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.options import Output


def ingest(
    inputs: Paths, output: Output, reading: ReadOptions, where: ClusterOptions
) -> dict[str, Any]:
    with steps.reserve(output.output, output.overwrite, inputs, table=False) as space:
        data = read(inputs, reading, lambda: space.run, where.threads)
        if (copy := space.run / TABLE_COPY).exists():  # reading a large table made the store
            copy.rename(space.draft)
        else:
            with steps.computing(where):
                steps.write(space.draft, data)
            store.seal(space.draft, "data", data.attrs)
        space.publish()
    *samples, width = data["features"].shape
    return {
        "n_samples": prod(samples),
        "n_features": width,
        "dtype": str(data["features"].dtype),
        **steps.about_input(data),
        "output": output.output,
    }
