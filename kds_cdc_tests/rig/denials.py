"""Access denied to a part of the lake. Root ignores a folder's mode, and the local S3 server enforces no policy."""

import errno
import os
from contextlib import contextmanager
from urllib.parse import unquote

import pytest

from kds_cdc_tests.rig.aws_faults import s3_error


@contextmanager
def folders_denied(is_denied, code=errno.EACCES):
    """No file can be made or removed at the paths for which `is_denied(path)` holds."""

    def guarded(real):
        def call(path, *arguments, **options):
            if is_denied(f"{path}/"):
                raise OSError(code, os.strerror(code), path)
            return real(path, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("makedirs", "unlink"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        yield


@contextmanager
def prefixes_denied(is_denied, *clients):
    """S3 denies these clients the URLs and keys for which `is_denied(text)` holds."""

    def refuse(request, **_):
        return s3_error(403, "AccessDenied")(request) if is_denied(unquote(request.url)) else None

    def spare(params, context, **_):
        keys = [entry["Key"] for entry in params["Delete"]["Objects"]]
        context["denied"] = [key for key in keys if is_denied(f"/{key}")]
        params["Delete"]["Objects"] = [{"Key": key + ".absent" * (key in context["denied"])} for key in keys]

    def report(parsed, context, **_):
        parsed["Errors"] = [{"Key": key, "Code": "AccessDenied"} for key in context["denied"]]

    handlers = {
        "before-send.s3": refuse,
        "provide-client-params.s3.DeleteObjects": spare,
        "after-call.s3.DeleteObjects": report,
    }
    hooks = [(client.meta.events, *hook) for client in clients for hook in handlers.items()]
    for events, name, handler in hooks:
        events.register(name, handler)
    try:
        yield
    finally:
        for events, name, handler in hooks:
            events.unregister(name, handler)


def denied(store, is_denied):
    return prefixes_denied(is_denied, store.client) if store.is_remote else folders_denied(is_denied)
