"""Writing a forest as a ytree arbor."""

import io
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from galviz.core.errors import InputError
from galviz.io.atomic_write import write_atomically
from galviz.io.file_kinds import Hdf5Layout
from galviz.trees.data.columns import (
    compute_descendant_uids,
)
from galviz.trees.data.export import collect_columns, get_metadata, get_unit
from galviz.trees.data.topology import (
    IntArray,
    NumericArray,
)

ARBOR_HEADER, ARBOR_DATA = Hdf5Layout("arbor_type"), Hdf5Layout("index/tree_start_index")


def _build_field_info(unit: str) -> dict[str, str]:
    """Return ytree's field info. An unparsable unit would fail the load, so it is a description."""
    import unyt

    try:
        unyt.Unit(re.sub(r"\bh\b", "1", re.sub(r"(?<=pc)cm\b", "", unit)))
    except unyt.exceptions.UnitParseError:
        return {"units": "", "description": f"in {unit}"}
    return {"units": unit}


def write_arbor(
    halos: xr.Dataset,
    cosmology: tuple[float, float],
    destination: str | os.PathLike[str],
    inputs: Sequence[object],
) -> None:
    """Write ytree's format: a header file with the roots, and one data file."""
    path = Path(destination).expanduser()
    if path.suffix != ".h5":
        raise InputError(f"ytree requires an arbor's name to end in .h5, got {path.name}.")
    data_path, analysis_path = (
        path.with_name(f"{path.stem}{end}.h5") for end in ("_0000", "-analysis")
    )
    if analysis_path.exists():
        raise InputError(
            f"ytree would read {analysis_path.name} as part of the new arbor. Choose another name."
        )
    columns = collect_columns(halos) | {"desc_uid": compute_descendant_uids(halos)}
    units = {name: _build_field_info(get_unit(halos, name)) for name in columns}
    roots, attrs = np.flatnonzero(halos["descendant"].values < 0), halos.attrs
    hubble, omega_matter = cosmology
    header = {
        "arbor_type": "YTreeArbor",
        "field_info": json.dumps(units),
        "hubble_constant": hubble,
        "omega_matter": omega_matter,
        "omega_lambda": 1 - omega_matter,
        "cosmology_assumed": not attrs.get("hubble"),  # ytree requires a value
        "omega_assumed": not attrs.get("omega_matter"),
        "total_files": 1,
        "total_nodes": halos.sizes["halo"],
        "total_trees": len(roots),
        **{f"galviz_{name}": value for name, value in get_metadata(halos).items()},
    }
    root_columns = {name: values[roots] for name, values in columns.items()}
    with (
        write_atomically(path, inputs, ARBOR_HEADER) as temporary_header,
        write_atomically(data_path, inputs, ARBOR_DATA) as temporary_data,
    ):
        _write_hdf5(temporary_data, columns, halos["subtree_size"].values[roots], {})
        _write_hdf5(temporary_header, root_columns, np.array([len(roots)]), header)
        # Remove the old header first, so that a crash cannot pair it with the new data file.
        path.unlink(missing_ok=True)


def _write_hdf5(
    path: Path, columns: dict[str, NumericArray], tree_sizes: IntArray, attrs: dict[str, object]
) -> None:
    """Build the file in memory, since HDF5 crashes on a full disk."""
    import h5py

    buffer, ends = io.BytesIO(), np.cumsum(tree_sizes)
    with h5py.File(buffer, "w") as file:
        file.update({f"data/{name}": values for name, values in columns.items()})
        file.create_group("index").update(
            tree_start_index=ends - tree_sizes, tree_end_index=ends, tree_size=tree_sizes
        )
        file.attrs.update(attrs)
    with path.open("wb") as output_file:
        output_file.write(buffer.getbuffer())
        output_file.flush()
        os.fsync(output_file.fileno())
