"""A partitioned Parquet dataset: a directory of part files, with a marker that lists them."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from galviz.core.errors import InputError, format_list
from galviz.io.atomic_write import check_output, sync_file, wrap_write_errors
from galviz.io.file_kinds import get_table_kind
from galviz.io.input_files import is_input, wrap_read_errors

SUCCESS_MARKER = "_SUCCESS"  # Parquet readers skip names that start with an underscore
_JOB_MARKER = "_GALVIZ_JOB"


def is_dataset(path: str | os.PathLike[str]) -> bool:
    """Return whether ``path`` is a directory that is marked as a finished dataset."""
    with wrap_read_errors(Path(path)):
        return (Path(path).expanduser() / SUCCESS_MARKER).is_file()


def list_dataset_files(directory: Path) -> list[Path]:
    """Return the part files of a dataset, or raise InputError unless it is complete."""
    import pyarrow.parquet as pq

    marker = directory / SUCCESS_MARKER
    if not marker.is_file():
        raise InputError(
            f"{directory.name} is not a finished catalog of galviz: it has no {SUCCESS_MARKER} "
            "file. Run the command that wrote it again, which resumes it, or name one file."
        )
    with wrap_read_errors(marker):
        content = json.loads(marker.read_text())
        files = [directory / Path(name).name for name in content["files"]]
        expected_count = int(content["halos"])
    if missing := [file.name for file in files if not file.is_file()]:
        raise InputError(f"{directory.name} lacks {format_list(missing)}. Copy it again.")
    row_count = 0
    for file in files:
        with wrap_read_errors(file):
            row_count += pq.read_metadata(file).num_rows
    if not files or row_count != expected_count:
        raise InputError(
            f"{directory.name} has {row_count:,} rows in {len(files):,} parts, but its "
            f"{SUCCESS_MARKER} file lists {expected_count:,} rows. Copy it again."
        )
    return files


class DatasetWriter:
    """Collects part files under ``<path>.incomplete``, and publishes them at ``path`` at the end.

    Parameters
    ----------
    key : str
        Identifies the job. The files of an unfinished job are reused only under the same key.
    inputs : sequence of str
        The ids of the files that must not be replaced.
    is_dataset : bool
        Whether ``path`` becomes a directory of the parts, or else one table of all their rows.
    """

    def __init__(
        self, path: str | os.PathLike[str], key: str, inputs: Sequence[str], is_dataset: bool
    ) -> None:
        self.path, self.inputs, self.is_dataset = Path(path).expanduser(), inputs, is_dataset
        self._check_destination()
        self._staging = self.path.absolute().with_name(f"{self.path.name}.incomplete")
        # A surviving worker of another job cannot write into this job's directory.
        self.work_directory = self._staging / f"_{key}"
        self._parts = self.work_directory / "parts"

    def get_part_path(self, index: int) -> Path:
        return self._parts / f"part-{index:05}.parquet"

    def sync_part(self, index: int) -> None:
        """Flush a part, if it exists, so that ``publish_output`` need not wait for the disk."""
        if self.is_dataset and (path := self.get_part_path(index)).exists():
            with wrap_write_errors(path):
                sync_file(path)

    def prepare_directory(self) -> list[str]:
        """Create the work directory, or keep that of the same job. Return notes for the user."""
        staging, notes = self._staging, []
        with wrap_write_errors(staging):
            if (
                staging.is_symlink()
                or staging.is_file()
                or (
                    staging.is_dir()
                    and any(staging.iterdir())
                    and not (staging / _JOB_MARKER).exists()
                )
            ):
                raise InputError(
                    f"{staging} exists, and is not an unfinished job of galviz. Move it, or choose "
                    "another output."
                )
            staging.mkdir(exist_ok=True)
            (staging / _JOB_MARKER).touch()
            for directory in staging.glob("_" + "[0-9a-f]" * 16):
                if directory == self.work_directory and self._parts.is_dir():
                    notes.append(f"Resumed the unfinished job in {staging.name}.")
                    continue
                if (directory / "parts").is_dir():
                    notes.append(
                        f"Started anew: the job in {staging.name} had other inputs or settings."
                    )
                _delete_work_directory(directory)
            self._parts.mkdir(parents=True, exist_ok=True)
        return notes

    def publish_output(self, indices: Sequence[int], row_count: int) -> None:
        """Move the parts to ``path``, or concatenate them there, and delete the work directory."""
        import pyarrow.parquet as pq

        files = [self.get_part_path(index) for index in indices]
        self._check_destination()
        column_sets = []
        for file in files:  # a crash of the machine may have truncated one before the job resumed
            with wrap_read_errors(file):
                column_sets.append(set(pq.read_schema(file).names))
        if partial_names := set.union(*column_sets) - set.intersection(*column_sets):
            raise InputError(
                "Only some of the input files give the columns "
                f"{format_list(sorted(partial_names))}. Check that all are complete."
            )
        if not self.is_dataset:
            from galviz.io.tables.concatenation import concatenate_parts

            concatenate_parts(files, self.path, self.inputs)
        else:
            with wrap_write_errors(self.path):
                for leftover in set(self._parts.iterdir()) - set(files):  # of a killed worker
                    leftover.unlink()
                for file in files:
                    sync_file(file)
                content = {"files": [file.name for file in files], "halos": row_count}
                (self._parts / SUCCESS_MARKER).write_text(json.dumps(content))
                if self.path.exists():
                    self.path.replace(self.work_directory / "replaced")
                self._parts.replace(self.path)
        self.delete_staging()

    def delete_staging(self) -> None:
        """Delete the work directory, and the directory around it unless that holds other files."""
        _delete_work_directory(self.work_directory)
        with wrap_write_errors(self._staging):
            if list(self._staging.iterdir()) == [self._staging / _JOB_MARKER]:
                shutil.rmtree(self._staging)

    def _check_destination(self) -> None:
        """Refuse any existing directory, unless it is empty or holds only an earlier dataset."""
        path = self.path
        if not self.is_dataset or path.is_symlink() or not path.is_dir():
            check_output(path, get_table_kind(path), self.inputs)
            return
        with wrap_write_errors(path):
            entries, job_entries = set(path.iterdir()), set()
        if (marker := path / SUCCESS_MARKER).is_file():
            with suppress(InputError):
                job_entries = {marker, *list_dataset_files(path)}
        if entries != job_entries or is_input(path, self.inputs):
            raise InputError(
                f"{path} is an input, or a directory with files that are not a catalog of galviz, "
                "so it is not replaced. Choose another path, or delete it first."
            )
        for entry in entries:  # refuses a write-protected dataset
            check_output(entry)


def _delete_work_directory(directory: Path) -> None:
    """Rename ``parts`` first, so that a job which is killed here is not resumed with gaps."""
    with suppress(OSError):
        (directory / "parts").rename(directory / "deleted")
    shutil.rmtree(directory, ignore_errors=True)
