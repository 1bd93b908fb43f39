import json
from importlib import import_module

import click

from kds_cdc_tests.rig.isolation import isolate

BENCHMARKS = {
    "ingest": "throughput",
    "small": "small_batches",
    "postgres": "postgres",
    "growth": "small_batches",
    "tenants": "sweeps",
    "waiting": "sweeps",
    "cost": "cost",
    "ageing": "ageing",
    "commands": "commands",
    "intake": "intake",
    "latency": "latency",
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(BENCHMARKS))
def main(names):
    """Run the named benchmarks, or all of them, and print JSON. Each checks its result against the source's tables."""
    isolate()
    for name in names or BENCHMARKS:
        result = getattr(import_module(f"benchmarks.{BENCHMARKS[name]}"), name)()
        click.echo(json.dumps({name: result}, indent=2))


main()
