from collections.abc import Sequence

import click

from kds_cdc.cli.output import dry_run_option, json_option, load_backends, print_json, print_table, progress, say


@click.command()
@click.option("--only", "tasks", multiple=True, metavar="TASK", help="Only this task. May be repeated.")
@dry_run_option
@json_option
def housekeeping(tasks: Sequence[str], dry_run: bool, as_json: bool) -> None:
    """Compact, expire and prune what would slow it down.

    Dagster's schedule does this by itself. It is safe beside live data, and drops messages only if raw_days is set.

    \b
    Tasks:
      landing     Join small landing objects.
      erasures    Finish erasures and removals, and apply them to what has come since.
      retention   Drop superseded messages older than raw_days.
      ledgers     Merge small ledger files.
      load_files  Delete load files older than load_file_days.
      orphans     Delete what crashed workers left in the lake.
      batches     Move batches older than batch_history_days to files.
      index       Move index rows idle for index_days to files.
      warehouse   Merge the small row groups that sweeps leave in DuckDB.
      iceberg     Expire Iceberg snapshots, and merge manifests.
      audit       Look for raw objects that something else has deleted.
      dagster     Prune runs and events older than dagster_history_days.
    """
    from kds_cdc.orchestration.instance import open_instance
    from kds_cdc.orchestration.upkeep import keep_house

    backends = load_backends()
    with progress("Housekeeping"), open_instance(backends.settings) as instance:
        done = keep_house(backends, instance, list(tasks), dry_run=dry_run)
    rows = [(task, name.replace("_", " "), count) for task, counts in done.items() for name, count in counts.items()]
    if as_json:
        print_json({"tasks": done, "dry_run": dry_run})
    elif not rows:
        say("There was nothing to do.")
    else:
        print_table(["task", "what", "count"], rows)
        if dry_run:
            say("Nothing was changed.")
