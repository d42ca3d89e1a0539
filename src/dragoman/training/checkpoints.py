"""Checkpoints: model folders with the optimiser's and the run's state, and a checksum for every file."""

from __future__ import annotations

import logging
import re
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

from pydantic import ValidationError

from dragoman.errors import InputError
from dragoman.folder.files import read_config
from dragoman.storage import checksum, json_bytes, read_json, remove_folder, write_folder
from dragoman.training.state import RunState

OPTIMIZER = "optimizer.safetensors"
_STATE = "state.json"
_STATE_BYTES = 2**28
_NAME = re.compile(r"step-(\d+)(?:-rewind-(\d+))?")

log = logging.getLogger(__name__)


class DamagedCheckpointError(InputError):
    pass


def checkpoint_name(state: RunState) -> str:
    rewinds = state.repairs.rewinds
    return f"step-{state.course.step:07d}" + (f"-rewind-{rewinds}" if rewinds else "")


class Checkpoints:
    def __init__(self, folder: Path):
        self.folder = folder

    def names(self) -> list[str]:
        """In the order they were written."""
        matches = [match for path in self.folder.glob("step-*") if (match := _NAME.fullmatch(path.name))]
        return [match[0] for match in sorted(matches, key=lambda match: (int(match[2] or 0), int(match[1])))]

    def write(self, state: RunState, files: Mapping[str, bytes]) -> None:
        checksums = {name: zlib.crc32(content) for name, content in files.items()}
        record = json_bytes({"state": state.model_dump(mode="json"), "checksums": checksums})
        write_folder(self.folder / checkpoint_name(state), {**files, _STATE: record})

    def read_state(self, name: str) -> RunState:
        """The state in a checkpoint, once all its files are known to be whole."""
        folder = self.folder / name
        try:
            record = read_json(folder / _STATE, _STATE_BYTES)
            for file, expected in record["checksums"].items():
                if checksum(folder / Path(file).name) != expected:
                    raise InputError(f"{file} is cut short or changed")
        except (InputError, OSError, KeyError, AttributeError) as error:
            raise DamagedCheckpointError(f"this checkpoint is damaged ({error})", folder) from None
        read_config(folder)
        try:
            return RunState.model_validate(record.get("state"))
        except ValidationError:
            raise DamagedCheckpointError(
                f"this checkpoint is damaged ({_STATE} is not valid)", folder
            ) from None

    def whole_state(self, name: str) -> RunState | None:
        """The state, or a warning if the checkpoint is damaged."""
        try:
            return self.read_state(name)
        except DamagedCheckpointError as error:
            log.warning("%s. Going on without it.", error)
            return None

    def newest(self) -> tuple[str, RunState] | None:
        """The newest checkpoint that is whole, or None in a run that has not started."""
        names = self.names()
        for name in reversed(names):
            if state := self.whole_state(name):
                return name, state
        if names:
            raise InputError(
                "every checkpoint is damaged; start a new run, with --init if its model opens", self.folder
            )
        return None

    def rotate(self, newest: str, keep: int, needed: Collection[str]) -> None:
        """Keep `keep` checkpoints up to `newest`, and those needed. Any after `newest` were damaged."""
        names = self.names()
        kept = {*names[: names.index(newest) + 1][-keep:], *needed}
        for name in names:
            if name not in kept:
                remove_folder(self.folder / name)
