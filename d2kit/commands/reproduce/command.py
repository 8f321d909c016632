"""Taking a table from its manifest to its files."""

import logging
from pathlib import Path

from ...config import AUTO, parse_opts
from ...config.validation import validate
from ...data import catalog
from ...data.folders import Folder
from ...utils.errors import UserError, nearest
from ...utils.files import write_text
from .figures import write_figures
from .manifest import Table, load_table
from .results import RowResult, collect, escape, markdown, write_csv
from .runs import Options, Run, execute, plan

logger = logging.getLogger(__name__)


def reproduce(name: str, options: Options, rows: list[str] | None = None) -> int:
    """Run ``rows``, or all, and write the table. Return 1 if a run failed."""
    table = load_table(name)
    if min(options.jobs, 1 if options.seeds is None else options.seeds) < 1:
        raise UserError("--jobs and --seeds must be at least 1")
    planned = plan(table, options)
    for row in rows or []:
        if row not in planned:
            raise UserError(f"{table.name} has no row {row}.{nearest(row, planned)}")
    chosen = [run for row, runs in planned.items() if rows is None or row in rows for run in runs]
    for run in (run for run in chosen if not run.finished):
        _check(run)

    submissions, unavailable = [], _why_no_submission(table, options)
    if table.submission and not unavailable:
        submissions = [runs[0].submission(table.submission) for runs in planned.values() if runs]
    try:
        execute(chosen, options)
        trained = [run.folder for run in chosen if run.finished]
        execute([run for run in submissions if run.folder.parent in trained], options)
    finally:
        results = {row.name: RowResult(row, planned[row.name]) for row in table.rows}
        print(_write(table, options, results, submissions, unavailable))
    return int(any(run.failure() for run in chosen + submissions))


def _check(run: Run) -> None:
    validate(run.cfg)
    datasets = run.cfg.DATASETS
    if datasets.PATH and not Path(datasets.PATH).exists():
        raise UserError(f"{datasets.PATH}: no such folder or file")
    for name in [] if datasets.PATH else [*datasets.TRAIN, *datasets.TEST]:
        catalog.check_name(name)


def _why_no_submission(table: Table, options: Options) -> str:
    if table.submission and options.data:
        return "" if "test" in Folder(options.data).readers else "the data has no test split"
    location = catalog.standard_location(table.submission)
    return f"{table.submission} is not on disk" if location and not location.exists() else ""


def _write(
    table: Table,
    options: Options,
    results: dict[str, RowResult],
    submissions: list[Run],
    unavailable: str,
) -> str:
    data = Path(options.data).resolve().name if options.data else ""
    changes = [f"on {data}"] if data else []
    if options.opts:
        changes.append(f"with {' '.join(map(str, options.opts))}")
    setting = " ".join(changes)
    # A changed setting never replaces the table of the manifest's own.
    folder = options.output / (f"{table.name}-{data or 'changed'}" if setting else table.name)
    folder.mkdir(parents=True, exist_ok=True)
    figures = collect(table, results, parse_opts(options.opts).get("MODEL.DEVICE", AUTO))
    write_csv(folder / "table.csv", figures, results, setting or "as in the manifest")

    parts = [f"# {escape(table.name)}: {escape(table.title)}"]
    if setting:
        parts.append(
            f"**Run {escape(setting)}. This is not the table's own data or schedule, so our "
            "figures do not test the paper's.**"
        )
    parts += [table.note.strip(), markdown(table, figures, results)]
    text = "\n\n".join(filter(None, parts))
    extras = [f"![{name}]({name})" for name in write_figures(folder, table, results)]
    if unavailable:
        extras.append(f"No submission was made: {unavailable}.")
    files = [
        (r.label, f)
        for r in submissions
        for f in r.files.inference.glob("*")
        if f.suffix != ".json"
    ]
    folders = [(run.label, run.folder) for result in results.values() for run in result.finished]
    listed = [
        f"- {escape(label)}: `../{path.relative_to(options.output)}`"
        for label, path in folders + files
    ]
    write_text(folder / "table.md", "\n\n".join([text, *extras, "\n".join(listed)]).strip() + "\n")
    logger.info(f"Wrote {folder / 'table.md'}")
    return text
