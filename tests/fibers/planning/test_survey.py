import pytest

from galviz import FiberPlanner, InputError, Survey
from galviz.fibers.planning.survey import detect_columns, open_classes


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,2,5\nb,43,5", "row 2: class 'b' needs 43 exposures"),
        ("a,2,5\nb,2,0", "line 3: 'count' is '0'"),
        ("a,2,5.5", "line 2: 'count' is '5.5', not a whole number"),
        ("a,2,5\na,3,5", "line 3: 'class' is 'a', as in an earlier row"),
        ("a,2,5\nTotal,2,5", "line 3: .* row of totals"),
        ("", "no rows"),
    ],
)
def test_an_invalid_class_raises_an_error_that_names_its_row(tmp_path, rows, message):
    (tmp_path / "classes.csv").write_text(f"class,exposures,count\n{rows}\n")
    with pytest.raises(InputError, match=message):
        FiberPlanner(Survey(tmp_path / "classes.csv")).fit()


def test_a_saved_class_table_reopens_the_same(tmp_path):
    first = Survey(
        {
            "class": ["007", "=LRG, z>1", "é"],
            "exposures": [1, 2, 3],
            "count": [4, 5, 6],
            "goal": [1, 0.5, 1],
        }
    )
    first.save_classes(tmp_path / "classes.csv")
    assert Survey(tmp_path / "classes.csv").classes.equals(first.classes)


def test_assigning_classes_is_the_same_as_giving_them_to_the_constructor(tmp_path):
    (tmp_path / "classes.csv").write_text("class,exposures,count\na,2,5\nb,3,7\n")
    survey = Survey()
    survey.classes = str(tmp_path / "classes.csv")
    assert survey.classes["count"].tolist() == [5, 7]
    with pytest.raises(InputError, match="count"):
        survey.classes = {"class": ["a"], "exposures": [1], "count": [0]}
    assert survey.fingerprint == Survey(tmp_path / "classes.csv").fingerprint


def test_columns_are_guessed_and_can_be_named(tmp_path):
    (path := tmp_path / "classes.csv").write_text("name,reps,N,share,weight\na,2,5,0.5,3\n")
    guessed = {"class_column": "name", "count_column": "N", "weight_column": "weight"}
    assert detect_columns(path) == (["name", "reps", "N", "share", "weight"], guessed)
    classes = open_classes(path, exposures_column="reps", goal_column="share")
    assert classes.values.tolist() == [["a", 2, 5, 0.5]]


def test_headings_in_full_words_are_recognized():
    columns = {"Target class": ["LBG"], "Number of visits": [6], "Number of galaxies": [45000]}
    assert open_classes(columns).values.tolist() == [["LBG", 6, 45000, 1.0]]


def test_a_missing_column_names_the_option_that_selects_it():
    with pytest.raises(InputError, match="`exposures_column`") as raised:
        open_classes({"class": ["a"], "reps": [2], "count": [5]})
    assert raised.value.parameters == ("exposures_column",)


def test_classes_as_text_round_trip_and_never_name_a_file():
    setting, classes = Survey.param.classes, Survey().classes
    assert setting.parse_value(setting.format_value(classes)).equals(classes)
    for text in ("data/pfs_classes.csv", '"data/pfs_classes.csv"', "3", "[" * 10**5):
        with pytest.raises(InputError):
            setting.parse_value(text)


def test_a_plan_is_not_written_over_its_class_table(tmp_path):
    (tmp_path / "classes.csv").write_text(text := "class,exposures,count\na,2,5\n")
    run = FiberPlanner(Survey(tmp_path / "classes.csv"), method="exact").fit()
    with pytest.raises(InputError):
        run.write(tmp_path / "classes.csv")
    assert (tmp_path / "classes.csv").read_text() == text


def test_the_command_names_columns_and_its_result_states_the_surveys_size(tmp_path, command):
    (path := tmp_path / "classes.csv").write_text("name,reps,N\na,2,7000\n")
    flags = ("--exposures-column", "reps", "--fibers", 3, "--fields", 70, "--method", "exact")
    output = command("fibers", "plan", path, *flags)
    assert output["input"] == "Survey of 1 class (K = 3, L = 42, F = 70)"
    assert output["score"] == 3 * 21 * 70 / 7000


def test_a_table_edited_in_place_is_used_and_checked():
    survey = Survey()
    survey.build_problem()
    survey.classes.loc[0, "count"] = 7
    assert survey.build_problem().class_sizes[0] == 7
    survey.classes.loc[0, "count"] = 0
    with pytest.raises(InputError, match="row 1"):
        survey.build_problem()


def test_a_survey_counts_its_one_field_in_the_singular():
    assert repr(Survey()) == "<Survey of 12 classes: 2,394 fibers, 42 exposures, 1 field>"
