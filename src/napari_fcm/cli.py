"""The `napari-fcm` command."""

import atexit
import gc
import inspect
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars
from rich.table import Table
from rich.text import Text

import napari_fcm as fcm
from napari_fcm.batch.cohort import cohort_job, subjects_of
from napari_fcm.batch.subject import Plan
from napari_fcm.core.atomic import check_not_input
from napari_fcm.core.errors import InputError, explained
from napari_fcm.core.kernels.compiler import COMPILING
from napari_fcm.core.methods import METHODS
from napari_fcm.core.settings import Settings, choices_of, group_of
from napari_fcm.core.types import Job, Progress, finish
from napari_fcm.io.models import load_model
from napari_fcm.io.saved.record import Record, read_record
from napari_fcm.io.saved.saving import Options
from napari_fcm.io.saved.summary import mixed_versions, records
from napari_fcm.io.scan import Choices, Scan
from napari_fcm.io.tables import Row, write_csv
from napari_fcm.pipeline.compare import compare_job
from napari_fcm.pipeline.recipe import Pass
from napari_fcm.pipeline.segment import first_run

app = typer.Typer(
    help="Fuzzy c-means segmentation. With no command, or only an image, it opens napari.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_messages = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
_BATCH_COMMANDS = ("segment", "score", "compare")
_PANELS = {"main": "Settings", "method": "Method", "solver": "Solver", "prepare": "Preparation"}

Csv = Annotated[Path | None, typer.Option("--csv", help="Also write the table to this file.")]
SettingsFile = Annotated[
    Path | None,
    typer.Option("--settings", help="A settings file to start from.", rich_help_panel="Settings"),
]


def _setting_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `**overrides` with an option for each setting."""
    signature, options = inspect.signature(command), []
    for name, field in Settings.model_fields.items():
        if group_of(name) not in _PANELS or (
            name == "method" and "methods" in signature.parameters
        ):
            continue
        choices = choices_of(name)
        flags = ["--classes"] if name == "n_classes" else []
        kind: Any = str if choices else field.annotation
        listed = f" One of: {', '.join(choices)}." if choices else ""
        option = typer.Option(
            *flags, help=f"{field.description}{listed}", rich_help_panel=_PANELS[group_of(name)]
        )
        options.append(
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[kind | None, option],
            )
        )
    own = list(signature.parameters.values())[:-1]

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        command(**arguments)

    with_options.__signature__ = signature.replace(parameters=own + options)  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in own + options}
    return with_options


def _settings(
    file: Path | None, overrides: dict[str, Any], model: Path | None = None
) -> tuple[Settings, Record | None]:
    given = {name: value for name, value in overrides.items() if value is not None}
    try:
        given |= {"model": load_model(model)} if model else {}
        record = read_record(file) if file else None
        return record.settings.replace(**given) if record else Settings.of(**given), record
    except InputError as error:
        _messages.print(f"Error: {error}")
        raise typer.Exit(2) from None


def _run[Out](job: Job[Out]) -> Out:
    if first_run():
        _messages.print(COMPILING)
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Bars(
        *columns, console=_messages, transient=True, disable=not _messages.is_terminal
    ) as bars:
        bar = bars.add_task("Starting", total=None)

        def show(progress: Progress) -> None:
            count = f" {progress.done}/{progress.total}" if progress.total else ""
            bars.update(
                bar,
                description=progress.stage + count,
                completed=progress.done,
                total=progress.total or 1,
            )

        return finish(job, show)


def _placed(scan: Scan, path: Path, name: str) -> Any:
    labels, notes = scan.placed(fcm.read(path), name)
    for note in notes:
        _messages.print(note)
    return labels


def _print_table(rows: list[Row], csv: Path | None, inputs: list[Path | None]) -> None:
    table = Table(*rows[0], box=None)
    for row in rows:
        table.add_row(*(Text(f"{v:.4f}" if isinstance(v, float) else str(v)) for v in row.values()))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)
    if csv:
        check_not_input(csv, filter(None, inputs))
        write_csv(csv, rows)


@app.command()
def view(
    image: Annotated[
        Path | None, typer.Argument(help="An image, or saved work's settings file.")
    ] = None,
    sample: Annotated[bool, typer.Option("--sample", help="Segment the head phantom.")] = False,
) -> None:
    """Open napari with the panel docked."""
    from napari_fcm.widgets.launch import launch

    launch(image, sample=sample)


@app.command()
@_setting_options
def segment(
    inputs: Annotated[list[str], typer.Argument(help="Image files, DICOM folders or Zarr stores.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.", file_okay=False)],
    mask: Annotated[
        list[str] | None,
        typer.Option(
            help="One mask for all, one per input, or a pattern: {folder}/{name}_mask.nii.gz"
        ),
    ] = None,
    channel: Annotated[
        list[str] | None,
        typer.Option(help="Another contrast to add as a channel, or a pattern."),
    ] = None,
    align: Annotated[
        bool, typer.Option("--align", help="Move each --channel rigidly to fit the image.")
    ] = False,
    slices: Annotated[bool, typer.Option("--slices", help="Fit every slice on its own.")] = False,
    voxel_size: Annotated[
        str | None, typer.Option(help="For files without one: z,y,x or y,x, such as 2,0.5,0.5.")
    ] = None,
    unit: Annotated[Literal["nm", "um", "mm"], typer.Option(help="The voxel size's unit.")] = "um",
    memberships: Annotated[bool, typer.Option(help="Write the memberships too.")] = True,
    dicom_seg: Annotated[bool, typer.Option("--dicom-seg", help="Also write DICOM-SEG.")] = False,
    corrected: Annotated[
        bool, typer.Option("--corrected", help="Also write the image without its bias field.")
    ] = False,
    objects: Annotated[
        int | None,
        typer.Option(
            help="Count the objects of this class; 0 for none. fluorescence counts.", min=0
        ),
    ] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask cluster.")] = None,
    settings_file: SettingsFile = None,
    model: Annotated[
        Path | None, typer.Option(help="A model that was taught.", rich_help_panel="Settings")
    ] = None,
    **overrides: Any,
) -> None:
    """Segment images, and write labels, memberships, settings, volumes.csv and report.html.

    A brain preset adds the mask, the structures and structures.csv.

    Run it again to resume. Results that were corrected by hand are never overwritten.
    """
    settings, record = _settings(settings_file, overrides, model)
    if corrected and not settings.bias:
        raise typer.BadParameter("--corrected needs --bias, or a preset that has it")
    choices = record.layout if record else Choices()
    choices = choices.model_copy(update={"align": align or choices.align})
    if voxel_size:
        try:
            size = {"voxel_size": voxel_size.split(","), "unit": unit.replace("u", "µ")}
            choices = Choices.model_validate(choices.model_dump() | size)
        except ValueError:
            raise typer.BadParameter(
                "--voxel-size needs numbers above 0, such as 2,0.5,0.5"
            ) from None
    step = Pass(
        settings=settings, slice_axes="thickest" if slices else record.slice_axes if record else ()
    )
    replay = (record, settings_file.absolute()) if record and settings_file else None
    plan = Plan(
        step, choices, replay, Options(memberships, dicom_seg, corrected, scheduler), objects
    )
    outcomes = _run(cohort_job(subjects_of(inputs, mask or (), channel or ()), out, plan))
    for outcome in outcomes:
        _messages.print(" ".join([f"{outcome.subject.name}: {outcome.status}.", *outcome.notes]))
    if mixed := mixed_versions([each for _, each in records(out) if each.labels]):
        _messages.print(mixed)
    if any(outcome.status != "failed" for outcome in outcomes):
        typer.echo(f"Results are in {out}. See volumes.csv and report.html.")
    if any(outcome.status == "failed" for outcome in outcomes):
        raise typer.Exit(1)


@app.command()
def score(
    labels: Annotated[Path, typer.Argument(help="The labels to judge.")],
    reference: Annotated[Path, typer.Argument(help="The true labels.")],
    csv: Csv = None,
) -> None:
    """Score labels against a reference, per class."""
    ours = fcm.read(labels)
    scores = fcm.score(ours.as_labels(), _placed(ours, reference, "reference"))
    _print_table([asdict(each) for each in scores.classes], csv, [labels, reference])
    typer.echo(scores.summary())


@app.command()
@_setting_options
def compare(
    image: Annotated[Path, typer.Argument(help="The image to segment.")],
    methods: Annotated[str, typer.Option(help="Names with commas between, or all.")] = "all",
    reference: Annotated[Path | None, typer.Option(help="True labels to score against.")] = None,
    mask: Annotated[Path | None, typer.Option(help="Only its non-zero voxels count.")] = None,
    csv: Csv = None,
    settings_file: SettingsFile = None,
    **overrides: Any,
) -> None:
    """Run several methods on one image, and list their scores and times."""
    settings, scan = _settings(settings_file, overrides)[0], fcm.read(image)
    inputs = scan.inputs(mask and _placed(scan, mask, "mask"))
    truth = None if reference is None else _placed(scan, reference, "reference")
    names = list(METHODS) if methods == "all" else methods.replace(",", " ").split() or [methods]
    found = _run(compare_job(inputs, settings, names, truth))
    _print_table([each.row() for each in found], csv, [image, mask, reference, settings_file])


def _collect_garbage_rarely() -> None:
    """Otherwise a fifth of a short run goes to searching the libraries' own objects."""
    gc.freeze()
    gc.set_threshold(30_000)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 on success, 1 if an input failed, 2 for bad usage, and 130 if interrupted."""
    if arguments is None:  # The process is ours.
        arguments = sys.argv[1:]
        if arguments and arguments[0] in _BATCH_COMMANDS:
            _collect_garbage_rarely()
    if arguments == ["--version"]:
        typer.echo(f"napari-fcm {fcm.__version__}")
        return
    named = arguments[0] if arguments else "."
    if (
        len(arguments) <= 1
        and named not in ("view", *_BATCH_COMMANDS)
        and (Path(named).suffix or Path(named).exists())
    ):
        arguments = ["view", *arguments]
    try:
        app(arguments, prog_name="napari-fcm")
    except (InputError, OSError, MemoryError) as error:
        _messages.print(f"Error: {explained(error)}")
        sys.exit(1)
