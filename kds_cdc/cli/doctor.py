import click

from kds_cdc.cli.output import json_option, load_backends, print_json, printable

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the queue, buckets, state store and warehouse.

    Run it before the first message, and after any change of settings or permissions. It migrates the state store,
    runs a sweep's SQL on no rows, which creates any missing database and tables, and receives no message.
    Exits 1 if a check fails.
    """
    from kds_cdc.operations.doctor.examine import examine
    from kds_cdc.operations.doctor.results import Verdict

    results = []
    for result in examine(load_backends()):
        results.append(result)
        if not as_json:
            verdict = click.style(f"{result.verdict:8}", fg=_COLOURS[result.verdict])
            click.echo(f"{verdict} {result.check:16} {printable(result.detail)}")
            if result.fix:
                click.echo(f"{'':25} {result.fix}")
    is_sound = all(result.verdict is not Verdict.FAILED for result in results)
    if as_json:
        print_json({"ok": is_sound, "checks": results})
    if not is_sound:
        raise SystemExit(1)
