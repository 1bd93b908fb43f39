import time
from concurrent.futures import ThreadPoolExecutor

from kds_cdc.backends.state import State
from kds_cdc.catalog.batches import Batch, Layer, new_batch_id


def test_closing_a_report_does_not_deadlock_with_a_worker_that_changes_its_batches_in_another_order(state_url):
    state, batch_id = State(state_url, lake=None), new_batch_id()
    first, second = batches = [Batch(batch_id, Layer.STAGING, tenant_id) for tenant_id in "ab"]
    state.batches.start(batches)
    state.batches.finish(batches)
    report = state.unreported.open_report(Layer.STAGING)

    with ThreadPoolExecutor(1) as reporter:
        with state.transaction():
            state.batches.change([second], queued=False)
            closing = reporter.submit(state.unreported.close, report)
            time.sleep(0.5)
            state.batches.change([first], queued=False)
            assert not closing.done()
        closing.result()

    assert state.batches.queued(Layer.STAGING, "ab") == []
    assert state.unreported.open_report(Layer.STAGING) is None
    state.database.engine.dispose()
