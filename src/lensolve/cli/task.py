"""One input of `lensolve run`: the files that it writes, and what earlier attempts left."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..io.formats import format_name, is_read_lazily
from ..io.results import output_files, record_path, table_path, to_json
from ..io.staging import check_writable, discard_drafts, drafts_folder
from .inputs import FILE_OPTIONS, split_part


@dataclass(frozen=True)
class Outcome:
    data: str
    #: "done", "already done", "not converged", "partly failed" (some frames) or "failed".
    status: str
    #: The summary, or the error.
    text: str
    files: tuple[str, ...] = ()
    record: dict[str, Any] | None = None


def status_of(record: dict[str, Any]) -> str:
    if record.get("batch", {}).get("errors"):
        return "partly failed"
    return "done" if record["solve"]["converged"] else "not converged"


@dataclass(frozen=True)
class Task:
    """All that is needed to restore one input, in any process."""

    data: str
    output: Path
    report: Path | None
    settings: dict[str, Any]
    overwrite: bool
    progress: bool
    #: What the stored record says of how the task was asked for, which also identifies it.
    notes: dict[str, Any]
    #: Whether a result of the same task is taken as it is, as in a folder of them.
    resumes: bool

    @property
    def is_store(self) -> bool:
        """Whether it is run from the main process, so that Dask can spread its chunks."""
        return self.goes_by_tiles or format_name(split_part(self.data)[0]) == "zarr"

    @property
    def goes_by_tiles(self) -> bool:
        """Whether it is read and written tile by tile. Joint fits and finer grids are not."""
        is_joint = self.settings["joint"] or set(self.settings["oversample"] or ()) - {1}
        is_lazy = is_read_lazily(split_part(self.data)[0])
        return is_lazy and format_name(self.output) == "zarr" and not is_joint

    def files(self) -> list[Path]:
        """Every file that it may write or remove."""
        return [*output_files(self.output), *filter(None, [self.report])]

    def cleared(self) -> Task:
        """The same, once no other's file is in its way. Any that appears from now is its own."""
        overwrite = self.overwrite or self._was_cut_short()
        check_writable(self.files(), overwrite)
        return replace(self, overwrite=overwrite, resumes=True)

    def finished(self) -> Outcome | None:
        """The outcome, if an earlier attempt got this far. A record is written after its arrays."""
        if not self.resumes or self.overwrite:
            return None
        files = [self.output, *self._extras(), record_path(self.output)]
        record = self._own_record(files[-1]) if all(map(Path.exists, files)) else None
        return record and Outcome(self.data, status_of(record), "", tuple(map(str, files)), record)

    def tidy(self) -> None:
        """Remove the drafts of a process that was killed, unless resuming needs them."""
        if record_path(self.output).exists() or not self._was_cut_short():
            for path in filter(None, [self.output, self.report]):
                discard_drafts(path)

    def _extras(self) -> list[Path]:
        """The files that its options ask for, without which it is not done."""
        regions = self.settings["regions"] and table_path(self.output, "regions")
        return list(filter(None, [regions, self.report]))

    def _own_record(self, path: Path) -> Any:
        """The record at `path` if it comes of this command on these files, else None."""
        try:
            record = json.loads(path.read_bytes())
            notes = json.loads(to_json(self.notes))
            return record if all(record[key] == notes[key] for key in notes) else None
        except OSError, ValueError, LookupError, TypeError:
            return None

    def _was_cut_short(self) -> bool:
        """Whether files in the way are its own, from a run that was killed among them."""
        if not (self.resumes and self.output.exists()):
            return False
        if (record := record_path(self.output)).exists():
            return not all(map(Path.exists, self._extras())) and bool(self._own_record(record))
        return any(map(self._own_record, drafts_folder(self.output).glob("*/*.json")))

    def portable(self) -> Task:
        """The same for a process in another working folder."""
        files = {k: _absolute(self.settings[k]) for k in FILE_OPTIONS if self.settings[k]}
        return replace(
            self,
            data=_absolute(self.data),
            output=self.output.absolute(),
            report=self.report and self.report.absolute(),
            settings=self.settings | files,
        )

    def localised(self, outcome: Outcome) -> Outcome:
        """The outcome of its `portable` twin, with files named as the user named them."""
        here = os.path.join(Path.cwd(), "") if not self.output.is_absolute() else ""
        files = tuple(file.removeprefix(here) for file in outcome.files)
        text = outcome.text.replace(_absolute(self.data), self.data)
        return replace(outcome, data=self.data, text=text, files=files)


def _absolute(spec: Any) -> Any:
    if isinstance(spec, tuple):
        return tuple(map(_absolute, spec))
    return os.path.join(Path.cwd(), spec) if split_part(spec)[0].exists() else spec
