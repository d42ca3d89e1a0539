"""Writing and reading small manifests in the working folder."""

import gzip
import json
from pathlib import Path

import pytest

from dragoman.corpora.problems import Problems
from dragoman.corpora.speech.manifests import read_utterances
from dragoman.errors import InputError


def write(name, content=""):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content if isinstance(content, bytes) else content.encode()
    path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return name


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read(*inputs, need_text=True, **options):
    return read_utterances([str(name) for name in inputs], need_text=need_text, **options)


def brief(*inputs, **options):
    """The id, the path from the working folder, and the text of each utterance."""
    found = read(*inputs, **options)
    return [(item.id, Path(item.clip.path).relative_to(Path.cwd()).as_posix(), item.text) for item in found]


def times(*inputs):
    return [item.clip[1:3] for item in read(*inputs)]


def warnings(*inputs, **options):
    problems = Problems()
    read(*inputs, problems=problems, **options)
    return "\n".join(problems.messages())


def refusal(*inputs, **options):
    with pytest.raises(InputError) as caught:
        read(*inputs, **options)
    return str(caught.value)
