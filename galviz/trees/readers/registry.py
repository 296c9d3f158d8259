"""``open_forest``, and the list of formats that it detects."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

from galviz.core.errors import InputError, format_list
from galviz.core.keywords import ForestKeywords
from galviz.core.signatures import expand_keywords
from galviz.io.input_files import identify_files, resolve_input_file, wrap_read_errors
from galviz.io.tables.dataset import is_dataset
from galviz.io.tables.readers import read_head
from galviz.trees.data.forest import Forest
from galviz.trees.readers.assembly import assemble_forest
from galviz.trees.readers.catalog import Catalog, FileFormat, ReaderConfig
from galviz.trees.readers.columns import KNOWN_LABELS, OPTIONS_BY_ROLE, guess_roles
from galviz.trees.readers.formats import (
    ahf,
    arbor,
    consistent_trees,
    gadget4,
    galacticus,
    geometric,
    lhalotree,
    lhalotree_binary,
    netcdf,
    rockstar,
    sublink,
    tabular,
    treefrog,
)
from galviz.trees.readers.options import OpenOptions
from galviz.trees.readers.sample import sample_forests
from galviz.trees.readers.source import DEFAULT_PARTITION_SIZE, TreeSource

DEFAULT_MAX_HALOS = 5_000_000
# The first format that accepts a source reads it. Any other source is read as a table.
FILE_FORMATS = [
    ahf.FORMAT,
    arbor.FORMAT,
    consistent_trees.TREE_FORMAT,
    consistent_trees.HLIST_FORMAT,
    gadget4.FORMAT,
    galacticus.FORMAT,
    lhalotree.FORMAT,
    lhalotree_binary.FORMAT,
    netcdf.FORMAT,
    rockstar.FORMAT,
    sublink.FORMAT,
    treefrog.FORMAT,
]
OBJECT_FORMATS = [arbor.ARBOR_FORMAT, geometric.GRAPH_FORMAT, sublink.DICT_FORMAT]


@expand_keywords(OpenOptions)
def open_forest(source: Any, **options: Unpack[ForestKeywords]) -> Forest:
    """Open merger trees from a path, a table, a ytree arbor or PyTorch Geometric graphs.

    Parameters
    ----------
    source : str, path-like, table, ytree arbor or graphs
        The trees. A file's format is detected from its content. The keywords supply the units,
        cosmology and column names that ``source`` does not state.
    **settings

    Returns
    -------
    Forest
        The halos in depth-first order, with halo and stellar masses in M☉.

    Raises
    ------
    InputError
        If ``source`` is invalid, or a unit or a required column is unknown.

    See Also
    --------
    synthetic_forest : Generate trees without a file.

    Examples
    --------
    >>> table = {"id": [1, 2], "desc_id": [-1, 1], "mvir": [3.0, 1.0], "z": [0.0, 1.0]}
    >>> forest = open_forest(table, mass_unit="1e10 Msun/h", hubble=0.5)
    >>> forest["mass"].tolist()
    [60000000000.0, 20000000000.0]
    """
    settings, config = _parse_options(options)
    table_paths = [getattr(settings, name) for name in settings.side_tables]
    if not isinstance(source, str | os.PathLike):
        readers = (entry.read for entry in OBJECT_FORMATS if entry.accepts(source))
        result = next(readers, tabular.read_object)(source, config)
        forest = assemble_forest(result, config) if isinstance(result, Catalog) else result
        forest = _limit_halo_count(forest, settings.max_halos, settings.sample_seed)
        arbor_path = getattr(source, "filename", None)
        forest.data.attrs["file_ids"] = " ".join(identify_files([arbor_path, *table_paths]))
        return forest
    return _open_files(source, settings, config, settings.max_halos)


def open_forest_sample(path: str | os.PathLike[str], **options: Unpack[ForestKeywords]) -> Forest:
    """Open ``path`` as ``open_forest`` does, with ``DEFAULT_MAX_HALOS`` unless it is set."""
    settings, config = _parse_options(options)
    return _open_files(path, settings, config, settings.max_halos or DEFAULT_MAX_HALOS)


def find_source(path: str | os.PathLike[str], options: Mapping[str, Any]) -> TreeSource:
    """Detect the format and the files of ``path``. ``options`` are those of ``open_forest``."""
    return _find_source(path, _parse_options(options)[1])


def _find_source(source: str | os.PathLike[str], config: ReaderConfig) -> TreeSource:
    with wrap_read_errors(Path(source)):
        path = Path(source).expanduser()
        source_format, files, omitted_count = _find_file_set(path)
    files = [file.absolute() for file in files]  # columns load later, from any directory
    return TreeSource(path, source_format, files, omitted_count, config)


def _open_files(
    path: str | os.PathLike[str], settings: OpenOptions, config: ReaderConfig, max_halos: int
) -> Forest:
    source = _find_source(path, config)
    versions = source.get_file_versions()
    partitions = source.list_partitions(DEFAULT_PARTITION_SIZE) if max_halos else []
    if sum(partition.halo_count for partition in partitions) > 2 * max_halos:
        forest = source.read_sample(partitions, max_halos, settings.sample_seed)
    else:
        forest = _limit_halo_count(source.read_forest(), max_halos, settings.sample_seed)

    def check_source() -> None:
        if source.get_file_versions() != versions:
            raise InputError(f"{source.path.name} has changed since it was opened. Reopen it.")

    forest.check_source = check_source
    table_paths = [getattr(settings, name) for name in settings.side_tables]
    tables = config.stellar_mass_table, config.redshift_table, config.join_table
    arguments = {"source": str(path), **settings.get_changed_settings()}
    if max_halos and "volume_fraction" in forest.data.attrs:
        arguments["max_halos"] = max_halos
    forest.opened = arguments if all(isinstance(t, str | None) for t in tables) else {}
    file_ids = identify_files([source.path, *source.files, *table_paths])
    forest.data.attrs["file_ids"] = " ".join(file_ids)
    return forest


def _limit_halo_count(forest: Forest, max_halos: int, seed: int) -> Forest:
    is_too_large = 0 < max_halos < len(forest)
    return sample_forests(lambda: iter([forest]), max_halos, seed) if is_too_large else forest


def guess_columns(path: Path) -> tuple[list[str], dict[str, str]]:
    """Return a file's column labels, and the default label of each ``*_column`` option."""
    source_format, files, _ = _find_file_set(path)
    labels, format_labels = list[str](), dict[str, str]()
    with wrap_read_errors(path), suppress(InputError):
        if isinstance(catalog := source_format.read(path.name, files, ReaderConfig()), Forest):
            return [], {}
        labels, format_labels = list(catalog.columns), catalog.roles
    labels = labels or read_head(path, KNOWN_LABELS).columns
    roles = guess_roles(path.name, labels, {}, format_labels)
    return labels, {
        option: roles[role] for role, option in OPTIONS_BY_ROLE.items() if role in roles
    }


def guess_file_role(path: Path) -> str:
    """Return ``file`` for trees, the option's name for a side table, or else ``""``."""
    if _detect_format(path):
        return "file"
    head = read_head(path, KNOWN_LABELS)
    roles = guess_roles(path.name, head.columns, {}, {}).keys()
    if "desc_uid" in roles:
        return "file"
    if roles & {"uid", "catalog_id"}:
        return "stellar_masses" if "stellar_mass" in roles else ""
    return "redshifts" if "snapshot" in roles and roles & {"redshift", "scale_factor"} else ""


def _parse_options(options: Mapping[str, Any]) -> tuple[OpenOptions, ReaderConfig]:
    """Validate the options and convert them. In-memory side tables bypass ``OpenOptions``."""
    in_memory_tables = {
        name: options[name]
        for name in OpenOptions.side_tables
        if not isinstance(options.get(name), str | os.PathLike | None)
    }
    settings = OpenOptions(
        **{
            name: value
            for name, value in options.items()
            if name not in OpenOptions.side_tables or isinstance(value, str | os.PathLike)
        }
    )
    values = settings.get_changed_settings()
    for name in ("max_halos", "sample_seed"):
        values.pop(name, None)
    tables = {name: values.pop(name, None) for name in settings.side_tables} | in_memory_tables
    if tables["stellar_masses"] is not None:
        values["side_stellar_mass_column"] = values.pop("stellar_mass_column", "")
    columns = {
        role: values.pop(option) for role, option in OPTIONS_BY_ROLE.items() if option in values
    }
    return settings, ReaderConfig(
        columns,
        stellar_mass_table=tables["stellar_masses"],
        redshift_table=tables["redshifts"],
        join_table=tables["join"],
        x_columns=settings.x_columns,
        **values,
    )


def _detect_format(path: Path) -> tuple[FileFormat, list[Path]] | None:
    """Return the first format that accepts ``path``, and the files of its set."""
    file_sets = ((entry, files) for entry in FILE_FORMATS if (files := entry.find_files(path)))
    return next(file_sets, None)


def _find_file_set(path: Path) -> tuple[FileFormat, list[Path], int]:
    """Return the format of a file or directory, the files to read, and the count omitted."""
    if is_dataset(path):
        return tabular.FORMAT, [path], 0
    if not path.is_dir():
        source_format, files = _detect_format(resolve_input_file(path)) or (tabular.FORMAT, [path])
        if source_format.has_independent_files and path in files:
            return source_format, [path], len(files) - 1
        return source_format, files, 0
    files_by_template = defaultdict(list)
    for file in sorted(filter(Path.is_file, path.glob("[!.]*"))):
        files_by_template[re.sub(r"\d+", "0", file.name)].append(file)
    file_sets = {}
    for pending in files_by_template.values():
        # Names that differ only in their numbers may still belong to several sets.
        while pending and (file_set := _detect_format(pending[0])):
            file_sets[file_set[1][0]], set_files = file_set, set(file_set[1])
            pending = [f for f in pending if f not in set_files] if pending[0] in set_files else []
    if len(file_sets) != 1:
        file_names = format_list(sorted(file.name for file in file_sets))
        cause = f"holds several sets of trees ({file_names})" if file_sets else "is a directory"
        raise InputError(f"{path.name or path} {cause}; select a file in it.")
    return *file_sets.popitem()[1], 0
