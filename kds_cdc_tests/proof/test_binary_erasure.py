from base64 import b64encode

from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.commands import kds
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import STORES, reconfigured, staged


def test_an_erasure_outlives_a_new_spelling_of_the_guid(backends):
    log, guid = Binlog(schema=False), b64encode(b"customer-one").decode()
    register(backends, STORES)
    customer = log.send("customers", {"guid": guid, "store_guid": "a", "phone": "555-0100"})
    feed(backends, [customer, log.order("o1", customer_guid=guid, phone="555-0100")])
    kds("erase", guid)
    backends = reconfigured(column_types={"customers.guid": "binary", "orders.customer_guid": "binary"})
    feed(backends, [log.order("o2", customer_guid=guid, phone="555-0100")])
    assert staged(backends, "customers", "phone") == {b"customer-one".hex(): None}
    assert staged(backends, "orders", "phone") == {"o1": None, "o2": None}
