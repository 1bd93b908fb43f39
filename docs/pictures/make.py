"""Redraws the README's pictures from the demo, in a temporary folder. Run it with `make pictures`."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import tenacity
from playwright.sync_api import Browser, sync_playwright

HERE = Path(__file__).parent
KDS_CDC = Path(sys.executable).with_name("kds-cdc")
PATIENCE_SECONDS = 180
# Dagster's UI asks other hosts for news and fonts.
ONLY_LOOPBACK = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
_AROUND = """elements => {
  const boxes = elements.map(element => element.getBoundingClientRect()), margin = 8;
  const x = Math.min(...boxes.map(box => box.left)) - margin, y = Math.min(...boxes.map(box => box.top)) - margin;
  const right = Math.max(...boxes.map(box => box.right)), bottom = Math.max(...boxes.map(box => box.bottom));
  return { x, y, width: right + margin - x, height: bottom + margin - y };
}"""


def draw_report(browser: Browser, report: Path) -> None:
    """The overview at a desk, down to its heat map, and the store that it opens with on a phone."""
    page = browser.new_page(viewport={"width": 1080, "height": 1000})
    page.goto(report.as_uri())
    height = round(page.locator("#hours").evaluate("figure => figure.getBoundingClientRect().bottom")) + 12
    page.set_viewport_size({"width": 1080, "height": height})
    page.screenshot(path=HERE / "report.png")
    page.locator("#attention a").first.click()
    page.set_viewport_size({"width": 375, "height": height})
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=HERE / "report-phone.png")


def draw_assets(browser: Browser, address: str) -> None:
    """The graph alone. In a wider window, Dagster adds details that are too small to read in the README."""
    page = browser.new_page(viewport={"width": 1600, "height": 900}, device_scale_factor=1.5)
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    page.goto(f"{address}/asset-groups")
    assets = page.locator("foreignObject")
    assets.filter(has_text="export").wait_for()
    page.wait_for_timeout(8_000)  # for each asset's status to arrive, and the zoom to come to rest
    page.screenshot(path=HERE / "assets.png", clip=assets.evaluate_all(_AROUND))


@contextmanager
def dagster_ui() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with psutil.Popen([KDS_CDC, "--demo", "dev", "--port", str(port)]) as server:
        try:
            patience = tenacity.stop_after_delay(PATIENCE_SECONDS)
            retry = tenacity.Retrying(stop=patience, wait=tenacity.wait_fixed(1), reraise=True)
            retry(socket.create_connection, ("127.0.0.1", port)).close()
            yield f"http://127.0.0.1:{port}"
        finally:
            for process in [server, *server.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def main() -> None:
    names = filter(None, [os.getenv("KDS_CDC_TEST_BROWSER"), "chromium", "chromium-browser", "google-chrome"])
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        sys.exit("No Chromium on the PATH: `apt-get install chromium`, or name a Chrome in KDS_CDC_TEST_BROWSER.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, sync_playwright() as playwright:
        os.environ["KDS_CDC_HOME"] = home
        subprocess.run([KDS_CDC, "demo"], check=True, stdout=subprocess.DEVNULL)
        browser = playwright.chromium.launch(executable_path=chromium, args=ONLY_LOOPBACK)
        draw_report(browser, Path(home, "demo", "report.html"))
        with dagster_ui() as address:
            draw_assets(browser, address)
        browser.close()


if __name__ == "__main__":
    main()
