"""A new format is one module, like the definitions here, and one entry in ``FILE_FORMATS``."""

import json

import numpy as np

import galviz
from galviz.trees.data.columns import Column
from galviz.trees.readers import registry
from galviz.trees.readers.catalog import Catalog, FileFormat


def read_catalog(name, files, config):
    halos = json.loads(files[0].read_text())
    return Catalog(name, {n: Column(np.array(v).copy, "Msun") for n, v in halos.items()})


FORMAT = FileFormat(lambda path: [path] if path.suffix == ".halos" else [], read_catalog)


def test_a_format_needs_one_module_and_one_registry_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "FILE_FORMATS", [*registry.FILE_FORMATS, FORMAT])
    path = tmp_path / "two.halos"
    path.write_text('{"id": [5, 6], "desc_id": [6, -1], "mass": [1e9, 3e9], "redshift": [1, 0]}')
    forest = galviz.open_forest(path)
    assert forest["uid"].tolist() == [6, 5]
    assert forest["mass"].tolist() == [3e9, 1e9]
