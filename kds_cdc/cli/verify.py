from collections.abc import Sequence
from datetime import datetime

import click

from kds_cdc.catalog.batches import parse_time
from kds_cdc.cli.output import json_option, load_backends, print_json, print_table, progress, say


@click.command()
@click.option("--check", "names", multiple=True, metavar="NAME", help="Only this check. May be repeated.")
@click.option("--since", type=parse_time, metavar="TIME", help="Read tenant RAW and the export only from then on.")
@json_option
def verify(names: Sequence[str], since: datetime | None, as_json: bool) -> None:
    """Check that the data is right, from landing to the export.

    It changes nothing, and can run beside live data. Exits 1 if a check fails.
    """
    from kds_cdc.operations.proof.verify import CHECKS

    known = [check.name for check in CHECKS]
    if unknown := set(names).difference(known):
        raise click.BadParameter(f"{min(unknown)!r} is not one of {', '.join(known)}.", param_hint="--check")
    backends, verdicts = load_backends(), []
    chosen = [check for check in CHECKS if not names or check.name in names]
    with progress("Checks", len(chosen)) as advance:
        for check in chosen:
            verdicts.append(check.run(backends, since))
            advance(1)
    failed = [verdict for verdict in verdicts if not verdict.passed]
    if as_json:
        print_json({"passed": not failed, "checks": verdicts})
    else:
        rows = ((one.name, "passed" if one.passed else "FAILED", one.checked, one.faults) for one in verdicts)
        print_table(["check", "result", "checked", "faults"], rows)
        labels = backends.state.tenants.labels()
        for verdict in failed:
            say()
            faults = (fault.values() for fault in verdict.named)
            named = ((labels.get(tenant_id, tenant_id), *rest) for tenant_id, *rest in faults)
            print_table(["tenant", "where", "what"], named, verdict.name)
            say(str(verdict.remedy))
    raise SystemExit(1 if failed else 0)
