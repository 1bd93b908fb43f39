"""docs/reference.md is written from the code. KDS_CDC_TEST_UPDATE_SNAPSHOTS=1 writes it again."""

import json
import os
import re
from pathlib import Path

import click

from kds_cdc.cli import main
from kds_cdc.settings import Settings

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference.md"
INTRODUCTION = """\
# Settings and commands

## Settings

Set each as the variable `KDS_CDC_<NAME>`, or as a key of `kds-cdc.toml` in the home folder. A variable wins. In a
variable, write lists and tables as JSON. The standard AWS variables apply too, `AWS_ENDPOINT_URL` among them.

```toml
ignored_tables = ["audit_log"]

[column_types]
"orders.total" = "decimal(10,2)"
```

| Name | Default | Meaning |
|---|---|---|
"""


def settings():
    for name, field in Settings.model_fields.items():
        is_unset = field.default in (None, frozenset(), {})
        default = "" if is_unset else f"`{json.dumps(field.default, default=str)}`"
        yield f"| `{name}` | {default} | {field.description} |\n"


def commands(command, context):
    if context.parent and not isinstance(command, click.Group):
        yield f"\n### {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        below = command.get_command(context, name)
        yield from commands(below, click.Context(below, context, name))


def test_the_reference_matches_the_code():
    context = click.Context(main, info_name="kds-cdc", terminal_width=100, **main.context_settings)
    overview = f"\n## Commands\n\n```text\n{main.get_help(context)}\n```\n"
    text = "".join([INTRODUCTION, *settings(), overview, *commands(main, context)])
    if os.getenv("KDS_CDC_TEST_UPDATE_SNAPSHOTS"):
        PAGE.write_text(text)
    assert PAGE.read_text() == text


def test_every_link_between_the_pages_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}

    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "fixtures" / "README.md"]
    found = ((page, re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())) for page in pages)
    links = [(page.name, page.parent / (file or page.name), anchor) for page, own in found for file, anchor in own]
    assert links
    assert [link for link in links if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))] == []
