"""Records with this machine's perf and a software event."""
import os
import subprocess

import pytest

from command import TIMEOUT

RECORD = ["perf", "record", "-q", "--no-bpf-event", "-e", "cpu-clock:u", "-c", "250000"]


@pytest.fixture
def perf(needs_perf, tmp_path):
    """Runs a perf command in the test's folder, and gives what it printed."""
    def call(*command, check=True, **settings):
        return subprocess.run(command, cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)},
                              capture_output=True, timeout=TIMEOUT, check=check, **settings)
    if call(*RECORD, "-o", "probe.data", "true", check=False).returncode:
        pytest.skip("perf_event_open is refused here")
    return lambda *command, **settings: call(*command, **settings).stdout
