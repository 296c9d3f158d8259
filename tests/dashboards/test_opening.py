"""The roles of uploads, and the reader options that the workspace stores."""

import os

import panel as pn
import pytest

import galviz

TREES_CSV = b"me,child,zred,Mdm\n1,-1,0,1e12\n2,1,1,5e11\n"
READER_OPTIONS = {
    "id_column": "me",
    "descendant_column": "child",
    "redshift_column": "zred",
    "mass_column": "Mdm",
    "mass_unit": "Msun",
}


@pytest.fixture
def lab(tmp_path):
    return galviz.TreeLab(workspace=tmp_path)


def upload_file(lab, name, content):
    lab.source.assign_uploads([upload := lab.source.save_upload(name, content)])
    return upload


@pytest.mark.parametrize("name", ["stars.csv", "corrected.csv"])
def test_a_corrected_side_table_is_joined_with_the_same_options(lab, name):
    trees = upload_file(lab, "trees.csv", TREES_CSV)
    lab.source.options.configure(**READER_OPTIONS)
    lab.source.set_role(
        upload_file(lab, "stars.csv", b"id,mstar [Msun]\n8,1e9\n9,1e9\n"), "stellar_masses"
    )
    assert lab.source.error
    upload_file(lab, name, b"id,mstar [Msun]\n1,2e10\n2,4e9\n")
    assert (lab.source.file, lab.source.error) == (trees, None)
    assert lab.input["stellar_mass"].tolist() == [2e10, 4e9]


def test_stored_options_apply_in_later_sessions_until_the_file_changes(lab, tmp_path):
    trees = upload_file(lab, "trees.csv", TREES_CSV)
    lab.source.options.configure(**READER_OPTIONS)
    lab.source.select_file("")
    for session_lab in (lab, galviz.TreeLab(workspace=tmp_path)):
        session_lab.source.select_file(trees)
        assert session_lab.input["mass"].tolist() == [1e12, 5e11]
    os.utime(tmp_path / trees, (0, 0))
    lab.source.select_file(trees)
    assert lab.source.options.get_changed_settings() == {}


def test_a_side_table_uploaded_first_is_joined_until_its_role_changes(lab):
    stars = upload_file(lab, "stars.csv", b"id,mstar [Msun]\n1,2e10\n")
    trees = upload_file(lab, "trees.csv", b"id,desc_id,z,mass [Msun]\n1,-1,0,1e12\n")
    assert (lab.source.get_role(trees), lab.source.get_role(stars)) == ("file", "stellar_masses")
    assert lab.input["stellar_mass"].tolist() == [2e10]
    lab.source.set_role(stars, "")
    assert "stellar_mass" not in lab.input


def test_exported_code_has_no_absolute_path(lab, tmp_path):
    upload_file(lab, "trees.csv", b"id,desc_id,z,mass [Msun]\n1,-1,0,1e12\n")
    code = "\n".join(lab.generate_code())
    assert "open_forest('uploads/1/trees.csv')" in code and str(tmp_path) not in code


def test_each_upload_of_a_batch_gets_its_detected_role(lab):
    files = {
        "a_notes.csv": b"id,spin\n1,0.1\n",
        "b_stars.csv": b"id,mstar [Msun]\n1,2e10\n",
        "c_trees.csv": b"id,desc_id,snap,mass [Msun]\n1,-1,9,1e12\n",
        "d_times.csv": b"snap,z\n9,0.5\n",
    }
    lab.source.assign_uploads(uploads := [lab.source.save_upload(*file) for file in files.items()])
    assert [*map(lab.source.get_role, uploads)] == ["", "stellar_masses", "file", "redshifts"]
    assert (lab.input["stellar_mass"][0], lab.input["redshift"][0]) == (2e10, 0.5)
    upload_file(lab, "dark.csv", b"id,desc_id,z,mass [Msun]\n7,-1,0,1e12\n")
    assert lab.input["uid"].tolist() == [7]


def test_the_table_with_exposure_times_is_the_main_file_and_unused_calibrators_are_noted(tmp_path):
    lab = galviz.ScheduleLab(workspace=tmp_path)
    files = {"a.csv": b"id,ra,dec\ns,150,2.1\n", "b.csv": b"id,ra,dec,exptime\ng,150,2,900\n"}
    lab.source.assign_uploads(uploads := [lab.source.save_upload(*file) for file in files.items()])
    assert [*map(lab.source.get_role, uploads)] == ["", "file"]
    lab.source.set_role(uploads[0], "sky")
    assert "sky" in lab.input.describe_unused_calibrators(
        0, 0
    ) and not lab.input.describe_unused_calibrators(1, 0)


def test_two_side_tables_uploaded_before_the_main_file_keep_their_roles(lab):
    stars = upload_file(lab, "stars.csv", b"id,mstar [Msun]\n1,2e10\n")
    times = upload_file(lab, "times.csv", b"snap,z\n9,0.5\n")
    upload_file(lab, "trees.csv", b"id,desc_id,snap,mass [Msun]\n1,-1,9,1e12\n")
    assert [*map(lab.source.get_role, (stars, times))] == ["stellar_masses", "redshifts"]


@pytest.mark.parametrize(
    ("name", "content", "label"),
    [
        ("trees.csv", TREES_CSV, "(not found)"),
        ("out_0.list", b"#ID DescID Mvir\n#a = 0.1\n", "(automatic)"),
    ],
)
def test_a_column_is_labeled_not_found_only_if_the_columns_were_read(lab, name, content, label):
    upload_file(lab, name, content)
    selects = {select.label: select for select in lab.panel("File").select(pn.widgets.Select)}
    assert selects["Mass column"].labels[0] == label


def test_the_form_marks_and_names_the_options_of_the_error(lab):
    def list_marked_labels():
        widgets = form.select(pn.widgets.Widget)
        return {widget.label for widget in widgets if "invalid-field" in widget.css_classes}

    upload_file(lab, "trees.csv", b"id,desc_id,z,mass\n1,-1,0,5\n")
    form = lab.panel("File")
    assert list_marked_labels() == {"Mass unit", lab.source.options.get_label("hubble")}
    assert "Mass unit" in form[1].object and "mass_unit" not in form[1].object
    lab.source.options.mass_unit = "1e10 Msun"
    assert list_marked_labels() == set()
