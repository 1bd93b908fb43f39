"""Messages in the shape of a ReceiveMessage answer, from boto3 or as the AWS CLI prints them."""

from collections.abc import Mapping
from typing import Any

import msgspec

from kds_cdc.catalog.messages import Transport


def unpack(message: Mapping[str, Any]) -> tuple[bytes, Transport]:
    """The body and what SQS says of it. The receipt handle grants a delete, so it is not kept."""
    attributes = dict(message.get("Attributes") or {})
    ids = message.get("MessageId"), attributes.pop("MessageGroupId", None), attributes.pop("SequenceNumber", None)
    if custom := message.get("MessageAttributes"):
        attributes["MessageAttributes"] = custom
    others = msgspec.json.encode(attributes).decode() if attributes else None
    # A file can give ids that SQS never would, and PostgreSQL holds no NUL.
    message_id, group_id, sequence_number = (text and text.replace("\0", "\ufffd") for text in ids)
    transport = Transport(message_id, group_id, sequence_number, others)
    return message["Body"].encode(errors="surrogatepass"), transport
