"""Each test has a process of its own, since pytest sets up logging."""

import subprocess
import sys

import pytest

SCRIPT = """
import logging
from dragoman.messages import show_messages
log = logging.getLogger("dragoman.training")
show_messages()
show_messages()
log.info("first")
{set_up}
{again}
log.info("info")
log.debug("debug")
log.warning("warning")
log.info("last")
"""
CONFIGURE = "logging.basicConfig(format='> %(message)s', {})"


@pytest.mark.parametrize("again", ["", "show_messages()"])
@pytest.mark.parametrize(
    ("set_up", "expected"),
    [
        ("", ["info", "Warning: warning", "last"]),
        ("logging.getLogger('dragoman').setLevel('WARNING')", ["Warning: warning"]),
        (CONFIGURE.format(""), ["> warning"]),
        (CONFIGURE.format("level='ERROR'"), []),
        (CONFIGURE.format("level='INFO'"), ["> info", "> warning", "> last"]),
        (CONFIGURE.format("level='DEBUG'"), ["> info", "> debug", "> warning", "> last"]),
        (
            CONFIGURE.format("") + "; logging.getLogger('dragoman').setLevel('INFO')",
            ["> info", "> warning", "> last"],
        ),
        ("logging.getLogger('dragoman').addHandler(logging.StreamHandler())", ["warning"]),
    ],
)
def test_logging_that_is_set_up_later_gets_each_line_once_at_its_level(set_up, again, expected):
    script = SCRIPT.format(set_up=set_up, again=again)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stderr.splitlines() == ["first", *expected]
