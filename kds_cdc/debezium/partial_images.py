"""Row images that leave values out. Taken as whole rows, they would overwrite good values with nothing."""

import msgspec

from kds_cdc.debezium.envelope import Envelope
from kds_cdc.debezium.shapes import PLACEHOLDERS, Shape

_decode = msgspec.json.Decoder(dict[str, object], float_hook=str).decode


def may_be_partial(envelope: Envelope, shape: Shape) -> bool:
    """A quick look at an update or delete, which clears nearly all. Search the body for `PLACEHOLDERS` too."""
    before = bytes(envelope.before)
    if len(before) <= len(b"null"):
        return bool(shape.described) and bytes(envelope.after).count(b'":') != len(shape.described)
    members = before.count(b'":')
    return (
        members - before.count(b"null") <= len(shape.entity.key)
        or members != (len(shape.described) or members)
        or (envelope.op == "u" and members != bytes(envelope.after).count(b'":'))
    )


def what_is_missing(envelope: Envelope, shape: Shape) -> str | None:
    """Why the image that holds the row's values is partial, or None if it is whole."""
    before, image = values_of(envelope.before), values_of(envelope.image)
    if unavailable := [name for name, value in image.items() if value in PLACEHOLDERS]:
        return f"{unavailable[0]} holds the connector's placeholder for a value that it does not have."
    if envelope.op not in ("u", "d"):
        return None
    if absent := [name for name in (*map(str.lower, shape.described), *before) if name not in image]:
        return f"The row image lacks {absent[0]}."
    known = {name for name, value in before.items() if value is not None}
    is_whole_update = envelope.op == "u" and image.keys() == before.keys() and None not in image.values()
    if before and known <= {*shape.entity.key} and not is_whole_update:
        return "The before image holds only the key, as with binlog_row_image=MINIMAL."
    return None


def values_of(image: msgspec.Raw) -> dict[str, object]:
    """By column in lower case, or none if the image is no object."""
    try:
        return {name.lower(): value for name, value in _decode(image).items()}
    except msgspec.DecodeError:
        return {}
