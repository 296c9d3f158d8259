"""Independent checkers, which recompute each score from the tables that galviz writes.

They import nothing of galviz, so a bug cannot be on both sides of a comparison. Each module has
``main(arguments)``, which takes command-line arguments and returns the scores, or raises
``CheckError`` with the violated rule.
"""

from tests.checkers import check_mock, check_plan, check_program, check_schedule, score_predictions

CHECKERS = {
    "check_mock": check_mock.main,
    "check_plan": check_plan.main,
    "check_program": check_program.main,
    "check_schedule": check_schedule.main,
    "score_predictions": score_predictions.main,
}


def run_checker(name, *arguments):
    """Return the scores of the checker ``name``. Arguments may be paths or numbers."""
    return CHECKERS[name]([str(argument) for argument in arguments])
