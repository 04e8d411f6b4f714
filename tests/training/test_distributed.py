"""Training under DistributedDataParallel."""

import subprocess
import sys

import pytest

from tests.support.tools import HANG_TIMEOUT, ROOT


@pytest.mark.slow
def test_two_ranks_match_single_process(tmp_path):
    command = [sys.executable, "-m", "tests.support.two_ranks", str(tmp_path / "store")]
    processes = [subprocess.Popen([*command, str(rank)], cwd=ROOT) for rank in range(2)]
    try:
        assert [process.wait(timeout=HANG_TIMEOUT) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
