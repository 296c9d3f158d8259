from galviz.cli.printing import print_fields


def test_fields_are_aligned_and_a_mapping_is_printed_as_text(capsys):
    fields = {"halos": 10405, "outside_training_reasons": {"mass": 2786, "history": 37}}
    print_fields(fields | {"seed": 0, "empty": {}, "missing": None}, as_json=False)
    assert capsys.readouterr().out.splitlines() == [
        "halos                     10,405",
        "outside training reasons  mass 2,786, history 37",
        "seed                      0",
    ]
