import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from dragoman import InputError, TrainingError
from dragoman.batches.prefetch import Prefetcher

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")


def load(position):
    if position == 13:
        raise InputError("unlucky", "file.wav")
    # Larger than a pipe holds.
    return [position] * 100_000


@pytest.mark.parametrize("workers", [0, 3])
def test_any_order_of_positions_and_errors_come_through(workers):
    with closing(Prefetcher(load, workers)) as loader:
        positions = [0, 1, 1, 2, 3, 4, 9, 10, 2, 12]
        assert [loader.get(position)[0] for position in positions] == positions
        with pytest.raises(InputError, match=r"^file\.wav: unlucky$"):
            loader.get(13)
    assert not multiprocessing.active_children()


def test_workers_outlast_a_polite_signal_and_their_death_is_explained():
    with closing(Prefetcher(load, 1)) as loader:
        loader.get(0)
        (worker,) = multiprocessing.active_children()
        os.kill(worker.pid, signal.SIGTERM)
        assert [loader.get(position)[0] for position in (1, 2, 3)] == [1, 2, 3]
        worker.kill()
        with pytest.raises(TrainingError, match=r"data\.workers"):
            loader.get(4)


def test_workers_end_with_a_killed_parent():
    script = (
        "import os; from dragoman.batches.prefetch import Prefetcher;"
        "loader = Prefetcher(bytes, 2); loader.get(10**6); os.kill(os.getpid(), 9)"
    )
    # The output pipe closes only when every worker has gone.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).returncode == -9
