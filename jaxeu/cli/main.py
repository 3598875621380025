"""The command line. Each command imports its work when it runs, so ``--help`` is instant."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxeu.cli.console import short_errors

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


class Precision(StrEnum):
    float32 = "float32"
    float64 = "float64"


Shard = Annotated[
    str | None,
    typer.Option(
        metavar="I/N",
        help="Split the work into N parts and run only part I, counting from 0, as in 0/4. "
        "Use it to share the work among machines.",
    ),
]
OnSlurm = Annotated[
    bool,
    typer.Option("--slurm", help="Submit the work as Slurm jobs, and return without waiting."),
]
CLUSTER = (
    "With --slurm, a TOML file whose slurm table sets the partition, time limit, memory and GPUs "
    "of each job."
)


@contextmanager
def _computing() -> Iterator[None]:
    from jaxeu.cli.cache import keep_compilations

    keep_compilations()
    with short_errors():
        yield


@app.callback()
def main() -> None:
    """Find out how much of a prediction's uncertainty more data would remove, how much only data
    from elsewhere would remove, and how much is noise.

    Run "jaxeu COMMAND --help" for a command's options.
    """
    # Imports and tracing make millions of objects, and Python looks for garbage after every 700.
    gc.set_threshold(100_000)


@app.command()
def doctor(
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the results as JSON, to attach to a bug report.")
    ] = False,
) -> None:
    """Check that jaxeu gives the right answers on this machine, and measure its speed.

    It takes about a minute. The exit code is 1 if a check fails.
    """
    from jaxeu.cli.doctor import doctor

    with short_errors():
        healthy = doctor(as_json)
    raise typer.Exit(0 if healthy else 1)


@app.command()
def reproduce(
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="The folder for the report, the figures and the results."),
    ] = Path("reproduction"),
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Run only this experiment: exchange_rates, strict_increase, falsification, "
            "collapse, inflation, trichotomy, acquisition, anchoring or rig. Repeat the option to "
            "run several.",
            show_default="all but rig",
        ),
    ] = None,
    seeds: Annotated[
        int,
        typer.Option(metavar="N", help="How many random seeds to run each experiment with."),
    ] = 10,
    precision: Annotated[
        Precision | None,
        typer.Option(
            help="The floating-point type to compute in.",
            show_default="float64, or float32 on a TPU",
        ),
    ] = None,
) -> None:
    """Rerun the experiments of the paper (Young, 2026), redraw its figures and check its claims.

    The exit code is 1 if a claim fails.
    """
    from jaxeu.cli.reproduce import reproduce

    with _computing():
        holds = reproduce(out, only, seeds, precision and precision.value)
    raise typer.Exit(0 if holds else 1)


@app.command()
def sweep(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="A TOML file that names the experiment, its parameters and the grid of values.",
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR",
            help="The folder for the results. If it already holds some, only the missing ones are "
            "computed.",
        ),
    ],
    seeds: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="How many random seeds to run at each grid point.",
            show_default="the number in FILE, or 10",
        ),
    ] = None,
    shard: Shard = None,
    slurm: OnSlurm = False,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="List the work that is left and estimate its time and disk space, without "
            "saving any results.",
        ),
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Add to the folder's results even though the parameters or the code have changed "
            "since they were computed. The old results are kept, mixed with the new.",
        ),
    ] = False,
) -> None:
    """Run an experiment at every point of a parameter grid, with many random seeds.

    Results are saved in units, each of which is one grid point and one block of seeds.

    Run the same command again to resume. The exit code is 1 if a unit fails.
    """
    from jaxeu.cli.sweep import sweep

    with _computing():
        succeeded = sweep(file, out, seeds, shard, slurm, dry_run, force)
    raise typer.Exit(0 if succeeded else 1)


StoreFolder = Annotated[
    Path, typer.Argument(metavar="DIR", help="A folder of results written by jaxeu sweep.")
]


@app.command()
def status(folder: StoreFolder) -> None:
    """Show which parts of a sweep are done, failed or missing, and where its logs are."""
    from jaxeu.cli.status import status

    with short_errors():
        status(folder)


@app.command()
def plot(
    folder: StoreFolder,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The folder for the PNG files.",
            show_default="plots, inside the sweep's folder",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Plot only this output of the experiment. Repeat the option to plot several.",
            show_default="every output",
        ),
    ] = None,
    along: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The grid parameter or output dimension to put on the horizontal axis.",
            show_default="the one with the most values",
        ),
    ] = None,
    curves: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Draw one curve for each value of this grid parameter or output dimension.",
            show_default="the one with the next most values",
        ),
    ] = None,
    select: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Plot only the results where this grid parameter or output dimension has this "
            "value. Repeat the option to fix several.",
        ),
    ] = None,
    heat_map: Annotated[
        bool, typer.Option("--heat-map", help="Draw a heat map instead of a set of curves.")
    ] = False,
    survivors: Annotated[
        bool,
        typer.Option(
            "--survivors",
            help="Where some seeds gave NaN or infinity, draw the mean of the others, which "
            "flatters that point. By default it is marked as failed.",
        ),
    ] = False,
) -> None:
    """Plot a sweep's results: each output's mean over the seeds, ± 2 standard errors."""
    from jaxeu.cli.plot import plot

    with short_errors():
        plot(folder, out, only, along, select or [], heat_map, curves, survivors)


class Statistic(StrEnum):
    iqm = "iqm"
    mean = "mean"
    median = "median"


class Form(StrEnum):
    text = "text"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


@app.command()
def compare(
    folder: StoreFolder,
    output: Annotated[str, typer.Argument(metavar="OUTPUT", help="The output to compare.")],
    over: Annotated[
        str, typer.Option(metavar="NAME", help="The grid parameter whose values are compared.")
    ],
    baseline: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="Show each value's difference from this one."),
    ] = None,
    statistic: Annotated[
        Statistic, typer.Option(help="Of the seeds' results. iqm is the mean of their middle half.")
    ] = Statistic.iqm,
    select: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Keep only this value of another parameter or dimension. Repeat the option to "
            "fix several.",
            show_default="rows for every value",
        ),
    ] = None,
    pool: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Take all the values of this parameter together, as for a set of tasks. Repeat "
            "the option to pool several.",
        ),
    ] = None,
    higher_is_better: Annotated[
        bool, typer.Option("--higher-is-better", help="The output is a score, and not a loss.")
    ] = False,
    form: Annotated[Form, typer.Option("--format", help="Of the printed table.")] = Form.text,
    out: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Also save a figure of the intervals, as .png or .pdf; or the table, as .txt, "
            ".csv, .md or .tex. Repeat the option for several.",
        ),
    ] = None,
) -> None:
    """Compare the methods in a sweep: estimates with 95% intervals, paired differences and ranks.

    A seed that gave NaN or infinity counts as failed, and as worse than any number.
    """
    from jaxeu.cli.compare import compare

    with short_errors():
        compare(
            folder,
            form.value,
            out or [],
            select or [],
            output=output,
            over=over,
            baseline=baseline,
            statistic=statistic.value,
            pool=pool or [],
            higher_is_better=higher_is_better,
        )


# The headings under which ``jaxeu diagnose --help`` lists its options.
COLUMNS = "The columns of your table"
PLACES = "Where to predict, and where you can measure"
PLAN = "The plan of new measurements (runs)"
MODEL = "Your own model"
FILES = "File formats (give each once for all files, or once for each file)"


def _option(
    panel: str, metavar: str, help: str, default: str | bool = True, flag: str | None = None
) -> Any:
    """An option listed under ``panel``. ``default`` says in words what happens without it."""
    flags = [flag] if flag else []
    return typer.Option(
        *flags, metavar=metavar, help=help, show_default=default, rich_help_panel=panel
    )


@app.command()
def diagnose(
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            help="Your measurements, one in each row: a CSV file, a spreadsheet or a Parquet file. "
            "Or an array of features, such as embeddings, in an .npy or .npz file.",
        ),
    ],
    response: Annotated[
        list[str],
        _option(
            COLUMNS,
            "COLUMN",
            "The column to predict. Repeat the option to predict several. For arrays, it is the "
            "name of the labels in an .npz file, or an .npy file of labels.",
        ),
    ],
    model: Annotated[
        str | None,
        _option(
            MODEL,
            "MODULE:NAME",
            "Forecast the error of your own model, such as mine:pipeline for an object in mine.py. "
            "It is a scikit-learn estimator, or a function fit(x, y, seed) that returns a function "
            "predict(x). Its refits are saved under --out, so the same command resumes.",
            "jaxeu's own model",
        ),
    ] = None,
    time_budget: Annotated[
        float | None,
        _option(
            MODEL,
            "SECONDS",
            "How long to spend on refitting your model. More time buys more refits.",
            "about 50 refits, or fewer if they would take over ten minutes",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        _option(MODEL, "N", "How many processes refit your model at once.", "one a core, up to 8"),
    ] = None,
    slurm: Annotated[
        bool,
        typer.Option(
            "--slurm",
            help="Submit the refits as Slurm jobs, and return without waiting.",
            rich_help_panel=MODEL,
        ),
    ] = False,
    cluster: Annotated[Path | None, _option(MODEL, "FILE", CLUSTER)] = None,
    targets: Annotated[
        Path | None,
        _option(
            PLACES,
            "FILE",
            "A table of the inputs at which you need predictions.",
            "the region given by --range, or else new rows like those in DATA",
        ),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        _option(
            PLACES,
            "COLUMN=VALUES",
            "Define a region of interest by the values that an input can take: low:high:step, as "
            "in oil=10:60:5, or a list, as in mould=tin,glass. Repeat the option for each input; "
            "the others keep their range in DATA.",
            flag="--range",
        ),
    ] = None,
    constraint: Annotated[
        list[str] | None,
        _option(
            PLACES,
            "TEXT",
            "A linear equality or inequality that the region and the candidates must satisfy, "
            'such as "oil + 2*wax <= 90". Repeat the option for several.',
        ),
    ] = None,
    cost: Annotated[
        str | None,
        _option(
            PLAN,
            "COLUMN",
            "The column that holds the cost of each run, or one number if all runs cost the same.",
            "1 for every run",
        ),
    ] = None,
    budget: Annotated[
        float | None,
        _option(
            PLAN,
            "X",
            "The most that the planned runs may cost in total, in the units of --cost. Without "
            "--cost, it is the largest number of runs.",
        ),
    ] = None,
    pending: Annotated[
        Path | None,
        _option(
            PLAN,
            "FILE",
            "A table of the inputs of runs that have started but have no result yet. The plan "
            "takes them into account.",
        ),
    ] = None,
    repeats: Annotated[
        bool | None,
        typer.Option(
            "--repeats/--no-repeats",
            help="Whether the plan may run the same candidate more than once.",
            show_default="it may, unless it is a row of an array",
            rich_help_panel=PLAN,
        ),
    ] = None,
    inputs: Annotated[
        str | None,
        _option(
            COLUMNS,
            "A,B",
            "The columns to predict from, separated by commas. In an .npz file, the name of the "
            "array of features.",
            "all the other columns",
        ),
    ] = None,
    pool: Annotated[
        Path | None,
        _option(
            PLACES,
            "FILE",
            "A table of inputs without responses, from the same source as DATA. They are used to "
            "forecast what more rows of the same kind would gain.",
            "that forecast uses DATA alone",
        ),
    ] = None,
    candidates: Annotated[
        Path | None,
        _option(
            PLACES,
            "FILE",
            "A table of the inputs at which you could measure. The plan chooses among them.",
            "the region given by --range, or else the targets; for arrays, the pool",
        ),
    ] = None,
    more: Annotated[
        int | None,
        _option(
            PLAN,
            "N",
            "How many more rows like those in DATA you might collect. The verdict says whether "
            "that many would help.",
            "ten times the rows in DATA",
        ),
    ] = None,
    probes: Annotated[
        int | None,
        _option(
            PLAN, "N", "The largest number of runs to plan.", "10, or as many as --budget pays for"
        ),
    ] = None,
    tolerance: Annotated[
        list[float] | None,
        _option(
            PLAN,
            "X",
            "The accuracy that you need: a 95% prediction interval within ±X, in the response's "
            "units, at nine targets in ten. The report says how many runs or rows that takes. "
            "Give one for each --response, in the same order.",
        ),
    ] = None,
    log: Annotated[
        list[str] | None,
        _option(
            COLUMNS, "COLUMN", "Model this column on a log scale. Repeat the option for several."
        ),
    ] = None,
    category: Annotated[
        list[str] | None,
        _option(
            COLUMNS,
            "COLUMN",
            "Treat this column's numbers as category labels, not as quantities. Repeat the option "
            "for several.",
        ),
    ] = None,
    likelihood: Annotated[
        str | None,
        _option(
            COLUMNS,
            "KIND",
            "The kind of response: normal (real numbers), binary (two values), classes (several "
            "categories) or count (whole numbers from 0).",
            "chosen from the response's values",
        ),
    ] = None,
    group: Annotated[
        str | None,
        _option(
            COLUMNS,
            "COLUMN",
            "The column that says which rows belong together, such as a subject, batch or site; "
            "or none.",
            "an input that plainly marks subjects, if there is one",
        ),
    ] = None,
    error: Annotated[
        str | None,
        _option(
            COLUMNS, "COLUMN", "The column that holds the standard error of each row's response."
        ),
    ] = None,
    na: Annotated[
        list[str] | None,
        _option(
            COLUMNS,
            "TEXT",
            "A word or number that marks a missing value, such as -999, in addition to the usual "
            "ones. Repeat the option for several.",
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", help="The random seed for fitting and for subsampling.")
    ] = 0,
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR",
            help="The folder for the report, the run sheet and the predictions. If it holds an "
            "earlier round of this table, the report says what came of that plan.",
        ),
    ] = Path("diagnosis"),
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result as JSON instead of a summary.")
    ] = False,
    sep: Annotated[
        list[str] | None,
        _option(
            FILES,
            "TEXT",
            'The column separator: one character, or the word "tab" or "space".',
            "detected from the file",
        ),
    ] = None,
    decimal: Annotated[
        list[str] | None,
        _option(FILES, "TEXT", 'The decimal mark: "." or ",".', "as the numbers show"),
    ] = None,
    skip_rows: Annotated[
        list[int] | None,
        _option(FILES, "N", "How many lines to skip above the header row.", "any title"),
    ] = None,
    encoding: Annotated[
        list[str] | None,
        _option(FILES, "NAME", "The character encoding of a text file, such as cp1252.", "utf-8"),
    ] = None,
    sheet: Annotated[
        list[str] | None,
        _option(
            FILES,
            "NAME",
            "The sheet to read from a spreadsheet.",
            "the first visible one that has the columns",
        ),
    ] = None,
) -> None:
    """Say whether to collect more of the same data, measure somewhere else, or stop.

    It fits a model to your table, forecasts how far new measurements would reduce its \
prediction error, and plans which ones to make.

    If your files differ in format, repeat a format option once for each file, in this order: \
DATA, --targets, --pool, --candidates, --pending.
    """
    from jaxeu.cli.diagnose import ModelOptions, diagnose, read_arrays, read_tables, split_names
    from jaxeu.diagnosis.options import Budgets, Uses
    from jaxeu.tables.arrays import SUFFIXES
    from jaxeu.tables.files import Dialect

    files = {"data": data, "targets": targets, "pool": pool, "candidates": candidates}
    dialects = {"sep": sep, "decimal": decimal, "skip_rows": skip_rows, "encoding": encoding}
    with short_errors():
        paths, options = files | {"pending": pending}, dialects | {"sheet": sheet}
        uses = Uses(
            responses=response,
            inputs=split_names(inputs),
            log=log or [],
            category=category or [],
            likelihood=likelihood,
            group=group,
            error=error,
            cost=cost,
            ranges=ranges,
            constraints=constraint or [],
        )
        if any(path and path.suffix.lower() in SUFFIXES for path in paths.values()):
            (tables, uses), dialect = read_arrays(paths, uses, na or []), Dialect()
        else:
            tables, dialect = read_tables(paths, options, uses, na or [], out)
        tolerances = tolerance or None
        budgets = Budgets(more, probes, tolerances, budget, repeats, seed, time_budget, workers)
        diagnose(tables, uses, budgets, ModelOptions(model, slurm, cluster), out, dialect, as_json)


@app.command()
def audit(
    estimators: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ESTIMATOR",
            help="The estimators to score: your own as MODULE:FUNCTION, such as mine:bootstrap for "
            "a function in mine.py, or built-in ones by name, such as deep_ensemble or fitted_gp.",
            show_default="all the built-in ones",
        ),
    ] = None,
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR",
            help="The folder for the report and the results. If it already holds some, only the "
            "missing ones are computed.",
        ),
    ] = Path("audit"),
    seeds: Annotated[
        int, typer.Option(metavar="N", help="How many random data sets to draw for each problem.")
    ] = 10,
    suite: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The set of test problems: labels, where the true uncertainty depends on the "
            "observed labels; basic, which is quicker, but where the inputs almost determine it; "
            "or all.",
        ),
    ] = "labels",
    problems: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="The problems to use instead of --suite, separated by commas: your own as "
            "MODULE:NAME, a whole suite, or built-in ones. The basic suite has two_region, "
            "overlap, hypotheses, amplitude, output_scale, lengthscale, gp_4d and linear. The "
            "labels suite has scale, noise, relevance, change_point, uneven, classes, digits, "
            "large and wide.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Pass this keyword argument to every estimator that accepts it. Repeat the "
            "option for several.",
        ),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B",
            help="Rerun with these values of a keyword argument that should not affect the "
            "estimate, and report how far the estimate moves. Repeat the option for several.",
            show_default="init_scale and steps, for the built-in networks on the basic suite",
        ),
    ] = None,
    shard: Shard = None,
    slurm: OnSlurm = False,
    cluster: Annotated[Path | None, typer.Option(metavar="FILE", help=CLUSTER)] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the scores as JSON instead of a table.")
    ] = False,
) -> None:
    """Score estimators of epistemic uncertainty on problems where its true value is known.

    The exit code is 1 if an estimator fails on a problem.
    """
    from jaxeu.cli.audit import audit

    with _computing():
        lists = problems or [], settings or [], vary or []
        succeeded = audit(
            estimators or [], out, seeds, suite, *lists, shard, slurm, cluster, as_json
        )
    raise typer.Exit(0 if succeeded else 1)
