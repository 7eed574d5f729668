"""In a real Jupyter kernel."""

import re
from pathlib import Path

import nbformat
import pytest
import xarray as xr
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "zarr_to_plots.ipynb"

START = """
import contextlib, dask.array as da, dask.utils, distributed, shoalkit
stack = contextlib.ExitStack()
client = stack.enter_context(shoalkit.open_cluster("local", threads=2))
X = da.random.default_rng(0).normal(size=(400_000, 16), chunks=(100_000, 16))
def fit(**settings):
    return shoalkit.KMeans(40, random_state=0, verbose=True, **settings).fit(X)
"""


def test_the_example_runs_and_shows_progress_the_model_and_plots(tmp_path):
    notebook = nbformat.read(EXAMPLE, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "Dashboard: http://127.0.0.1" in printed and "Warning" not in printed
    shown = [output.get("data", {}) for output in outputs]
    *bars, card, page = [data["text/html"] for data in shown if "text/html" in data]
    assert any("Passes over all rows" in bar for bar in bars)
    assert all('<progress value="1.000">' in bar for bar in bars)
    assert "1,000,000 rows in 6 clusters" in card
    assert sum("image/svg+xml" in data for data in shown) == 4
    assert "Workers" in page and page in (tmp_path / "events.html").read_text("utf-8")
    assert xr.open_zarr(tmp_path / "labels.zarr")["labels"].max() == 5


@pytest.fixture(scope="module")
def run():
    """Runs a cell, and gives what it showed or raised. Interrupts it once it shows `stop_at`."""
    manager, kernel = start_new_kernel()

    def run(code, stop_at=None):
        shown = []

        def hear(message):
            nonlocal stop_at
            content = message["content"]
            shown.extend([*content.get("data", {}).values(), *content.get("ename", "").split()])
            if stop_at and any(stop_at in text for text in shown):
                stop_at = manager.interrupt_kernel()

        kernel.execute_interactive(code, output_hook=hear, timeout=90, stop_on_error=False)
        return shown

    assert not run(START)
    yield run
    run("stack.close()")
    kernel.stop_channels()
    manager.shutdown_kernel()


@pytest.mark.parametrize("stop_at", ["Reading", "Swarm search", "Passes over all rows: pass"])
def test_an_interrupt_stops_the_fit_and_leaves_the_client_usable(run, stop_at):
    short, search = "fit(init='random', max_iter=3).inertia_", "effort=3"
    before = run(short)[-1]
    slow = search if stop_at == "Swarm search" else "init=X[:40].compute(), tol=0, max_iter=9999"
    shown = run(f"fit({slow})", stop_at)
    assert shown[-1] == "KeyboardInterrupt"
    assert "stopped" in [text for text in shown if "<progress" in text][-1]
    assert run("client.submit(sum, [1, 2]).result(), len(client.nthreads())") == ["(3, 2)"]
    assert float(run(short)[-1]) == float(before)


def test_the_task_stream_has_readable_names(run):
    code = """
with distributed.get_task_stream(client) as stream:
    fit(effort=0.3, max_iter=3).labels_.compute()
" ".join({dask.utils.key_split(task["key"]) for task in stream.data})
"""
    names = run(code)[-1].strip("'").split()
    assert "hold-blocks" in names and any(name.startswith("assign") for name in names)
    assert all(re.fullmatch("[a-z_-]+", name) for name in names), names
