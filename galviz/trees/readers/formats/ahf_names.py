"""AHF's file names: an arbitrary prefix, an optional MPI rank, the redshift and a suffix."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from galviz.trees.readers.catalog import list_matching_files

_HALOS_NAME_PATTERN = r"(?P<prefix>.*?)(?P<rank>\.\d{4})?\.?z(?P<redshift>-?\d+\.?\d*)\.AHF_halos"


@dataclass(frozen=True)
class HaloFile:
    """An ``AHF_halos`` file, with the fields of its name."""

    path: Path
    snapshot: int
    redshift: float
    run_prefix: str
    """The text before the snapshot number, or the whole prefix if it has no such number."""
    run_suffix: str | None
    """The text between the snapshot number and the MPI rank, or None with no such number."""

    def get_run_pattern(self, number_pattern: str = r"\d+") -> str:
        """Return a regular expression for the start of the names of this run's files."""
        if self.run_suffix is None:
            return re.escape(self.run_prefix)
        return re.escape(self.run_prefix) + number_pattern + re.escape(self.run_suffix)

    def find_sibling(self, suffix: str) -> list[Path]:
        """Return the file whose name has ``suffix`` instead of ``halos``, if it exists."""
        name = self.path.name.removesuffix(".gz").removesuffix("halos") + suffix
        paths = self.path.with_name(name), self.path.with_name(f"{name}.gz")
        return [path for path in paths if path.is_file()][:1]


def list_runs(path: Path) -> list[list[HaloFile]]:
    """Return the halo files in the directory of ``path``, grouped by simulation."""
    matches_by_template = defaultdict(list)
    for file in list_matching_files(path, _HALOS_NAME_PATTERN):
        if match := re.match(_HALOS_NAME_PATTERN, file.name):
            matches_by_template[re.sub(r"\d+", "0", match["prefix"])].append((file, match))
    runs = defaultdict(list)
    for matches in matches_by_template.values():
        for halo_file in _parse_names(dict(matches)):
            runs[halo_file.run_prefix, halo_file.run_suffix].append(halo_file)
    return list(runs.values())


def _parse_names(matches: dict[Path, re.Match[str]]) -> list[HaloFile]:
    """Parse names whose prefixes differ only in their numbers."""
    redshifts = [float(match["redshift"]) for match in matches.values()]
    # Each list alternates text and numbers. The last number may be a rank or the snapshot.
    tokens = [
        re.split(r"(\d+)", match["prefix"] + (match["rank"] or ".0")) for match in matches.values()
    ]
    field = _find_snapshot_field([list(map(int, row[1::2])) for row in tokens], redshifts)
    snapshots_by_redshift = {z: n for n, z in enumerate(sorted(set(redshifts), reverse=True))}
    files = []
    for (path, match), row, redshift in zip(matches.items(), tokens, redshifts, strict=True):
        if field is None:
            snapshot, prefix, suffix = snapshots_by_redshift[redshift], match["prefix"], None
        else:
            index = 2 * field + 1
            snapshot, prefix = int(row[index]), "".join(row[:index])
            suffix = "".join(row[index + 1 : -2]).rstrip(".")
        files.append(HaloFile(path, snapshot, redshift, prefix, suffix))
    return files


def _find_snapshot_field(numbers: list[list[int]], redshifts: list[float]) -> int | None:
    """Return the index of the number in a name whose rank covaries most with time.

    The last number of each name is its MPI rank, unless it is the one returned.
    """
    fields, time_rank = pd.DataFrame(numbers), pd.Series(redshifts).rank(ascending=False)
    if fields.duplicated().any():  # one prefix for several redshifts
        return None
    if time_rank.nunique() == 1:
        return len(fields.columns) - 2 if len(fields.columns) > 1 else None
    covariance = fields.rank().apply(time_rank.cov)[::-1]
    return int(covariance.idxmax()) if covariance.max() > 0 else None
