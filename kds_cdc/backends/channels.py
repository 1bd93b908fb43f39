"""Where alerts go: any service that Apprise has a URL for. A URL holds its secret, so it is never shown or stored."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256

from kds_cdc.errors import InputError, UnavailableError, describe
from kds_cdc.settings import Settings

_LOGGERS = ("apprise", "urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager", "urllib3.util.retry")
"""These loggers quote URLs, in whole or in part, and so are silenced while an alert URL is in use."""


class Channel:
    def __init__(self, url: str, number: int) -> None:
        self._url = url
        self.name = f"URL {number} of KDS_CDC_ALERT_URLS"
        self.id = sha256(url.encode()).hexdigest()[:16]

    def open(self) -> Callable[[str, str, str], None]:
        """The function that sends a title and a body, as a `warning`, `failure` or `success`."""
        from apprise import Apprise

        service = Apprise()
        with _keeping_secret(self.name):
            service.add([self._url])
        if not service:
            raise InputError(f"{self.name} is not one that Apprise can use, such as slack://... or json://host/path.")

        def send(title: str, body: str, kind: str) -> None:
            with _keeping_secret(self.name):
                if service.notify(body, title, kind, body_format="text"):
                    return
            raise UnavailableError(f"{self.name} did not accept an alert. It will be tried again.")

        return send


def channels(settings: Settings) -> list[Channel]:
    return [Channel(url.get_secret_value(), number) for number, url in enumerate(settings.alert_urls, 1)]


@contextmanager
def _keeping_secret(name: str) -> Iterator[None]:
    def drop(_: logging.LogRecord) -> bool:
        return False

    loggers = list(map(logging.getLogger, _LOGGERS))
    for logger in loggers:
        logger.addFilter(drop)
    try:
        yield
    except Exception as error:
        raise UnavailableError(f"Cannot use {name}: {describe(error)}") from None
    finally:
        for logger in loggers:
            logger.removeFilter(drop)
