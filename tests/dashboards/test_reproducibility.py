"""After random actions, the link, Restore and the exported Python each reproduce the page."""

import random

import pytest

import galviz
from tests.dashboard_actions import (
    execute_code,
    find_field,
    get_code,
    get_error_text,
    open_link,
    run_task,
)

ACTION_COUNT = 12
INVALID_TEXTS = ["", "many", "-3", "1,2,x"]
# For each lab: the value that each entry must give, by the setting and the text.
ENTRIES = {
    "trees": {
        "learning_rate": {"0,01": 0.01, "2e-2": 0.02},
        "min_halo_mass": {"10^6": 1e6, "0": 0},
        "validation": {"30%": 0.3},
        "width": {"4": 4, "6": 6},
        "batch_forests": {"Auto": 0, "4": 4},
    },
    "fibers": {
        "fibers": {"20": 20, "3e1": 30},
        "exposures": {"36": 36, "42": 42},
        "fields": {"2,000": 2000, "3000": 3000},
        "seed": {"1": 1, "2": 2},
    },
    "schedule": {
        "broken_fibers": {"101 to 103": [101, 102, 103], "": []},
        "pointing": {"150.02, 2.0": [[150.02, 2, 0]], "150 2 10 12": [[150, 2, 10, 12]], "": []},
        "exposures": {"12": 12, "14": 14},
        "reach_margin": {"0,2": 0.2, "0": 0},
    },
}
READER_OPTIONS = {
    "trees": [{"omega_matter": 0.25}, {"omega_matter": 0}],
    "fibers": [{}],
    "schedule": [{"exposure_seconds": 1800}, {"pointings": "table.csv"}, {"pointings": ""}],
}


INPUT_FILES = {
    kind: ["a.nc", "b.nc"] if kind == "trees" else ["a.csv", "b.csv"] for kind in ENTRIES
}


def create_lab(kind, directory):
    """Return a lab with quick settings, in a workspace that holds its inputs and bad.csv."""
    (directory / "bad.csv").write_text("x,y\n1,2\n")
    (directory / "table.csv").write_text("ra,dec,pa,exposures\n150,2,0,12\n")
    for seed, path in enumerate(directory / name for name in INPUT_FILES[kind]):
        if kind == "trees":
            galviz.synthetic_forest(3000, seed).save(path)
        elif kind == "fibers":
            path.write_text(f"class,exposures,count\nred,2,{900_000 + seed}\nblue,5,700000\n")
        else:
            galviz.synthetic_targets(50, seed, width=0.2, height=0.2).save(path)
    if kind == "trees":
        model = galviz.StellarMassModel(epochs=1, ensemble=1, width=4, folds=1, augment=False)
        return galviz.TreeLab(model, workspace=directory)
    if kind == "fibers":
        model = galviz.FiberPlanner(galviz.Survey(fibers=20, fields=2000), method="exact")
        return galviz.FiberLab(model, workspace=directory)
    model = galviz.FiberScheduler(galviz.synthetic_targets(1), effort=0.01, exposures=12)
    lab = galviz.ScheduleLab(model, workspace=directory)
    lab.program.template.exposures = 14
    return lab


def perform_action(lab, fields, rng):
    name, action = (
        rng.choice(list(fields)),
        rng.choice(["valid"] * 3 + ["invalid", "file", "option"]),
    )
    if action == "valid":
        text, expected = rng.choice(list(ENTRIES[lab.kind][name].items()))
        fields[name].value = text
        assert getattr(lab.model.get_setting_owner(name), name) == expected
    elif action == "invalid":
        texts = [
            text
            for text in INVALID_TEXTS[name == "batch_forests" :]
            if text not in ENTRIES[lab.kind][name]
        ]
        fields[name].value = rng.choice(texts)
        assert "invalid" in fields[name].css_classes
    elif action == "file":
        lab.source.select_file(rng.choice([*INPUT_FILES[lab.kind], "bad.csv"]))
    else:
        lab.source.options.configure(**rng.choice(READER_OPTIONS[lab.kind]))


def check_fields(lab, fields):
    """Each field shows the value in use, or else is marked and blocks the job."""
    for name, field in fields.items():
        owner = lab.model.get_setting_owner(name)
        if "invalid" in field.css_classes:
            with pytest.raises(galviz.InputError, match="invalid entry"):
                lab.state.task._prepare_job()
        else:
            assert owner.get_setting(name).parse_value(field.value) == getattr(owner, name)


def get_effective_settings(lab):
    spec, unused_names = lab.build_spec(), lab._list_unused_settings()
    return spec.fingerprint, {n: v for n, v in spec.settings.items() if n not in unused_names}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ENTRIES)
def test_link_restore_and_code_reproduce_the_page(kind, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, lab = random.Random(seed), create_lab(kind, tmp_path)
    lab.source.select_file(INPUT_FILES[kind][0])
    sidebar = lab.panel("Settings")
    fields = {name: find_field(sidebar, name) for name in ENTRIES[kind]}
    for _ in range(ACTION_COUNT):
        perform_action(lab, fields, rng)
        check_fields(lab, fields)
    lab.state.discard_invalid_entries()
    if lab.source.error:
        lab.source.select_file(INPUT_FILES[kind][1])
    check_fields(lab, fields)
    is_program = kind == "schedule" and seed > 0
    if is_program:
        lab.program.template.exposures, lab.program.options.keep_pointings = 30, True
    run = run_task(lab.program.task if is_program else lab.state.task)
    assert lab.state.current_run is run

    restored_lab = type(lab)(workspace=tmp_path)
    restored_lab.link.restore_run(galviz.open_run(f"runs/{run.name}.nc"))
    for other in (open_link(lab), restored_lab):
        assert (get_error_text(other), other.state.stale_warning) == ("", "")
        assert get_effective_settings(other) == get_effective_settings(lab)
        assert other.state.current_run.scores().equals(run.scores())
        assert get_code(other) == get_code(lab)
    repeated_run = execute_code(lab)["run"]
    assert repeated_run.settings == run.settings
    assert repeated_run.scores().equals(run.scores())
