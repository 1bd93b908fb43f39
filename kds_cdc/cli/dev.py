import json
import os
import signal
import socket
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import click

from kds_cdc.cli.output import load_backends, say
from kds_cdc.errors import InputError

_HOST = "127.0.0.1"
_DEFINITIONS = "kds_cdc.definitions"


def _code_location(text: str) -> dict[str, dict[str, str]]:
    """An entry of Dagster's workspace file. The code is only located here: Dagster imports it in its own process."""
    if text.endswith(".py") and (path := Path(text).expanduser().resolve()).is_file():
        place = {"relative_path": str(path), "working_directory": str(path.parent)}
        return {"python_file": place | {"location_name": f"{path.parent.name}.{path.stem}"}}
    names, here = text.split("."), str(Path.cwd())
    is_module = all(map(str.isidentifier, names)) and not text.endswith(".py")
    if not (is_module and (PathFinder.find_spec(names[0], [here]) or find_spec(names[0]))):
        raise ValueError(f"{text[:200]!r} is neither a Python file nor a module that can be imported from here")
    return {"python_module": {"module_name": text, "working_directory": here, "location_name": text}}


@click.command()
@click.option("--port", "-p", type=click.IntRange(1, 65535), default=3000, show_default=True, help="The UI's port.")
@click.option(
    "--code",
    "locations",
    type=_code_location,
    multiple=True,
    metavar="FILE_OR_MODULE",
    help="Also load your own Dagster definitions. May be repeated.",
)
@click.pass_context
def dev(context: click.Context, port: int, locations: Sequence[dict[str, dict[str, str]]]) -> None:
    """Serve the Dagster UI, and run the sensors.

    It uses the same data as the other commands. Whatever reaches the queue or inbox goes through to the export.
    The UI has no login, so it listens on loopback only. Stop it with Ctrl-C.
    """
    from kds_cdc.orchestration.instance import dagster_home, open_instance
    from kds_cdc.orchestration.partitions import add_hours, add_partitions

    backends = load_backends()
    settings = backends.settings
    _check_port(port)
    with open_instance(settings) as instance:
        add_partitions(instance, backends.state.tenants.all().keys())
        add_hours(instance)
    home = dagster_home(settings)
    if context.find_root().params["in_demo"]:
        os.chdir(home)
    os.environ |= {"KDS_CDC_HOME": str(settings.home), "DAGSTER_HOME": str(home), "DAGSTER_DISABLE_TELEMETRY": "1"}
    _check_env_file()
    workspace = _write_workspace(settings.home / "dagster-workspace.yaml", locations)
    say(f"The UI will be at http://{_HOST}:{port} in a few seconds.")
    if not settings.queue_url:
        (settings.home / "inbox").mkdir(exist_ok=True)
        say(f"Drop files of messages into {settings.home / 'inbox'}")
    sys.stdout.flush()
    # A script's background job ignores SIGINT, and Dagster would then ignore SIGTERM as well.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # `dg dev` needs a checkout. `dagster dev` does not, but warns that it is superseded.
    python = [sys.executable, "-W", "ignore", "-m", "dagster"]
    options = ["--host", _HOST, "--port", str(port), "--log-level", "warning"]
    os.execv(sys.executable, [*python, "dev", "--workspace", str(workspace), *options])


def _write_workspace(path: Path, locations: Sequence[dict[str, dict[str, str]]]) -> Path:
    """Each location has a process of its own, so an error in the user's code does not stop the sensors."""
    entries = [_code_location(_DEFINITIONS), *locations]
    names = [place["location_name"] for entry in entries for place in entry.values()]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two code locations would be named {repeated[0]}. Give each --code once, or rename a file.")
    path.write_text(json.dumps({"load_from": entries}, ensure_ascii=False), "utf-8")  # JSON is YAML
    return path


def _check_port(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None


def _check_env_file() -> None:
    """Dagster reads ./.env and the other commands do not, so the sensors could end up on other back ends."""
    from dotenv import dotenv_values

    for name, value in dotenv_values(Path.cwd() / ".env").items():
        if name.upper().startswith(("KDS_CDC_", "DAGSTER_HOME")) and value != os.environ.get(name):
            raise InputError(
                f"./.env sets {name}, which Dagster would use but other kds-cdc commands would not. Export it in your"
                " shell with the same value (paths in full), or remove it from the file."
            )
