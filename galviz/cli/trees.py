"""The ``galviz trees`` commands."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import galviz
from galviz.cli.flags import JsonFlag, OutFlag, SaveFlag, build_flags, parse_flags, require_file
from galviz.cli.outputs import check_outputs
from galviz.cli.printing import print_fields, write_and_print_run
from galviz.core.errors import InputError
from galviz.core.parameters import split_numbers
from galviz.io.file_kinds import FileKind
from galviz.trees.data.arbor_writer import ARBOR_DATA, ARBOR_HEADER
from galviz.trees.data.forest import Forest
from galviz.trees.evaluation import summary
from galviz.trees.evaluation.coverage import format_reason_counts
from galviz.trees.model import StellarMassModel
from galviz.trees.partitions.job import CatalogJob
from galviz.trees.partitions.request import CatalogRequest, CatalogSummary
from galviz.trees.readers.options import OpenOptions
from galviz.trees.readers.registry import open_forest_sample
from galviz.trees.readers.source import DEFAULT_PARTITION_SIZE
from galviz.trees.run import TreeRun

app = App(name="trees")
ReaderFlags: Any = build_flags(OpenOptions, "Opening the file")
ModelFlags: Any = build_flags(StellarMassModel, "The model")
CatalogFlag = Annotated[
    Path,
    Parameter(
        help="Write CSV, ECSV, FITS or Parquet. For a set of several files, a name that ends in "
        ".parquet becomes a directory of parts. Repeating the command resumes it."
    ),
]


@Parameter(name="*", group="Whole simulations")
@dataclass(frozen=True)
class JobFlags:
    workers: int = 0
    """Local Dask workers. 0 is one for each core, up to 8, if the input is large."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers see the same files."""
    partition_size: int = DEFAULT_PARTITION_SIZE
    """Halos in a partition, which sets the memory of each worker."""


def open_forest_from_flags(
    file: Path | None, reader_flags: Any, *, samples_large_sets: bool = True
) -> Forest:
    """Open ``file``, or the synthetic forest for None, and print the reader's notes."""
    require_file(file, reader_flags)
    open_file = open_forest_sample if samples_large_sets else galviz.open_forest
    forest = open_file(file, **parse_flags(reader_flags)) if file else galviz.synthetic_forest()
    for note in forest.notes:
        print(note, file=sys.stderr)
    return forest


@app.command
def info(file: Path, /, *, json: JsonFlag = False, reader_flags: ReaderFlags = None) -> None:
    """Summarize a file of merger trees."""
    print_fields(galviz.open_forest(file, **parse_flags(reader_flags)).info(), json)


def _open_tree_run(path: Path) -> TreeRun:
    run = galviz.open_run(path)
    if not isinstance(run, TreeRun):
        raise InputError(
            f"{path.name} is not a stellar-mass run. Save one with the command galviz trees train."
        )
    return run


def _run_job(run: TreeRun, job: CatalogJob) -> tuple[CatalogSummary, dict[str, Any]]:
    """Write predictions or a mock catalog, print the notes, and return the summary fields."""
    result = job.run()
    notes, reason_counts = (
        [*result.notes, run.description, *result.caveats],
        result.outside_training,
    )
    if outside_count := sum(reason_counts.values()):
        notes.append(
            f"{outside_count:,} halos are outside the training range "
            f"({format_reason_counts(reason_counts)}); see outside_training_reason."
        )
    for note in filter(None, notes):
        print(note, file=sys.stderr)
    return result, {
        "halos": result.halo_count,
        "outside_training": outside_count,
        "outside_training_reasons": reason_counts,
        "trained_on": run.input_record.name,
    }


@app.command
def train(
    file: Path | None = None,
    /,
    *,
    out: OutFlag = None,
    save: SaveFlag = None,
    json: JsonFlag = False,
    start_from: Annotated[
        Path | None, Parameter(help="A saved run, or tng50, to fine-tune.")
    ] = None,
    model_flags: ModelFlags = None,
    reader_flags: ReaderFlags = None,
) -> None:
    """Train on FILE, or on the synthetic forest, and score the held-out forests."""
    check_outputs(
        tables=[out],
        files=[(save, FileKind.RUN)],
        inputs=(file, start_from, *parse_flags(reader_flags).values()),
    )
    model = StellarMassModel(**parse_flags(model_flags))
    model.start_from = _open_tree_run(start_from) if start_from else None
    model.forest = open_forest_from_flags(file, reader_flags)
    write_and_print_run(model.fit(), out, save, json)


@app.command
def predict(
    run: Path,
    file: Path,
    /,
    *,
    out: CatalogFlag,
    json: JsonFlag = False,
    job_flags: JobFlags | None = None,
    reader_flags: ReaderFlags = None,
) -> None:
    """Predict every halo of FILE with a saved RUN, or with tng50, and score it if possible.

    FILE may be the directory of a simulation of any size.
    """
    tree_run, scores = _open_tree_run(run), {}
    job = CatalogJob(
        CatalogRequest(tree_run.trained_model), file, out, parse_flags(reader_flags),
        keeps_test_sample=True, **asdict(job_flags or JobFlags()),
    )  # fmt: skip
    result, fields = _run_job(tree_run, job)
    if result.test_sample:
        forest, predicted = result.test_sample
        if len(forest) < result.halo_count:
            print(f"The scores are for a random sample of {len(forest):,} halos.", file=sys.stderr)
        try:
            scores = tree_run.evaluate(forest, predicted)
        except InputError as error:
            print(f"No scores: {error}", file=sys.stderr)
    print_fields(fields | {"scores": scores} if json and scores else fields, json)
    if scores and not json:
        print(
            f"\n{summary.build_score_table(scores).to_string()}\n\n{summary.format_headline(scores)}"
        )


@app.command
def mock(
    run: Path,
    file: Path,
    /,
    *,
    out: CatalogFlag,
    seed: Annotated[int, Parameter(help="The same seed gives the same galaxies.")] = 0,
    at: Annotated[
        str, Parameter(help="Keep only the snapshots at these redshifts, as 0,1,2.")
    ] = "",
    apply_onset: Annotated[
        bool,
        Parameter(
            negative="--no-apply-onset",
            help="For a run trained without starless halos: leave a branch empty until it "
            "reaches the masses at which the training branches began.",
        ),
    ] = True,
    json: JsonFlag = False,
    job_flags: JobFlags | None = None,
    reader_flags: ReaderFlags = None,
) -> None:
    """Sample a galaxy for every halo of FILE with a saved RUN, or with tng50.

    FILE may be the directory of a simulation of any size.
    """
    try:
        redshifts = [float(text) for text in split_numbers(at)]
    except ValueError as error:
        raise InputError(
            f"`at` must be redshifts such as 0,1,2, got '{at:.40}'.", parameters=["at"]
        ) from error
    tree_run = _open_tree_run(run)
    request = CatalogRequest(tree_run.trained_model, seed, redshifts, apply_onset)
    job = CatalogJob(
        request, file, out, parse_flags(reader_flags), **asdict(job_flags or JobFlags())
    )
    result, fields = _run_job(tree_run, job)
    print_fields(fields | {"galaxies": result.galaxy_count, "seed": seed}, json)


@app.command
def export(
    file: Path,
    /,
    *,
    out: Annotated[
        Path, Parameter(help="A name that ends in .nc for NetCDF, or .h5 for a ytree arbor.")
    ],
    reader_flags: ReaderFlags = None,
) -> None:
    """Save FILE as NetCDF, which is fast to reopen, or as a ytree arbor."""
    inputs = (file, *parse_flags(reader_flags).values())
    if out.suffix == ".nc":
        check_outputs(files=[(out, FileKind.FOREST)], inputs=inputs)
        open_forest_from_flags(file, reader_flags, samples_large_sets=False).save(out)
    elif out.suffix == ".h5":
        data_path = out.with_name(f"{out.stem}_0000.h5")
        check_outputs(files=[(out, ARBOR_HEADER), (data_path, ARBOR_DATA)], inputs=inputs)
        open_forest_from_flags(file, reader_flags, samples_large_sets=False).save_arbor(out)
    else:
        raise InputError(f"{out.name} must end in .nc for NetCDF, or in .h5 for a ytree arbor.")
