"""A complete new kind of model, in one file, that rolls a die."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from cyclopts import App

from galviz.cli.flags import JsonFlag, build_flags, parse_flags
from galviz.cli.printing import write_and_print_run
from galviz.core.model import Model
from galviz.core.parameters import Input, Integer
from galviz.core.progress import Stage, State
from galviz.dashboards.components import forms
from galviz.dashboards.lab import Lab
from galviz.io.netcdf import StorageFormat
from galviz.io.run import Run
from galviz.plots.theme import build_chart, draw_line


@dataclass
class Die:
    name: str = "A die"
    fingerprint: str = "six sides"


class DiceRun(Run):
    format = StorageFormat("dice")

    def headline(self):
        return f"The mean is {self.metrics['mean']}."

    def table(self):
        return self.part("throws").to_dataframe()

    def scores(self):
        return self.table().describe()

    def get_comparison_curve(self):
        return self.part("throws")["values"].assign_attrs(label="Values")


class DiceModel(Model):
    input_name, objective = "die", ("mean", 1)
    die = Input(Die, "Die", "The die to throw.")
    throws = Integer(4, bounds=(1, 99), label="Throws", precedence=0.1, doc="The number of throws.")

    def steps(self):
        values = np.random.default_rng(self.seed).integers(1, 7, self.throws)
        parts = {"throws": xr.Dataset({"values": ("throw", values)})}
        run = DiceRun.from_parts(parts, self.settings(), {"mean": values.mean()}, vars(Die()))
        yield State(Stage.FINISHED, 1.0, run=run)


def list_plots(run):
    values = run.table()["values"]
    return {
        "Values": lambda: build_chart(
            [draw_line(values.index, values)], "Values", "Throw", "Values"
        )
    }


class DiceLab(Lab):
    kind, title, live_tab, start_label = "dice", "Dice", "Scores", "Throw"

    def __init__(self, model=None, **options):
        super().__init__(model or DiceModel(die=Die()), **options)

    @property
    def panels(self):
        return {"Scores": self.state.create_scores_pane}

    def create_settings_widgets(self):
        return forms.create_form(self.model, self.state.report_error)


app, DiceFlags = App(name="dice"), build_flags(DiceModel, "The throws")


@app.default
def throw_dice(*, json: JsonFlag = False, flags: DiceFlags = None):
    write_and_print_run(DiceModel(**parse_flags(flags)).fit(), None, None, json)
