"""The scripts in examples/batch, as they are shipped. test_site.py submits the job scripts."""

import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent


def test_the_cron_line_is_silent_unless_it_fails(example_folder):
    Path("jobs").symlink_to(".")
    Path("shoalkit-env").symlink_to(BIN.parent)
    line = Path("crontab").read_text().splitlines()[-1].split(maxsplit=5)[-1]
    env = {"HOME": str(example_folder), "PATH": "/usr/bin:/bin"}
    assert subprocess.check_output(["sh", "-c", line], env=env, stderr=subprocess.STDOUT) == b""
    assert "Wrote services.zarr" in Path("nightly.log").read_text()
    Path("access.log").unlink()
    mail = subprocess.check_output(["sh", "-c", line], env=env, text=True)
    assert mail.startswith("exit code 2") and "access.log* does not exist" in mail
