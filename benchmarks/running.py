"""What the quality benchmarks share: their arguments, and running the command."""

import argparse
import os
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path
from typing import NamedTuple

DRAGOMAN = [sys.executable, "-m", "dragoman"]


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # at the peak


def timed(*arguments):
    start = time.monotonic()
    with subprocess.Popen([*DRAGOMAN, *arguments], stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), process.args)
    return Cost(time.monotonic() - start, usage.ru_maxrss / 2**20)


def output_of(*arguments):
    return subprocess.run([*DRAGOMAN, *arguments], stdout=subprocess.PIPE, check=True).stdout


def environment_with(folder, *packages):
    """Install these in an environment that sees this one's packages too. Returns its folder of commands."""
    venv.create(folder, with_pip=True)
    own = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    (own / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], stdout=sys.stderr, check=True)
    return folder / "bin"


def parser_for(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test", choices=["dev", "test"])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs here")
    return parser


def parse_arguments(parser):
    """The benchmark's own arguments, and the flags after `--`, which go to `dragoman train`."""
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    return parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
