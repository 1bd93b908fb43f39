"""The sensors ask for the backlog every few seconds, so its cost must not follow the history."""

import pytest
from sqlalchemy import event

from kds_cdc.backends.state import State


@pytest.mark.parametrize("question", ["backlog", "waiting_since", "queued_sizes"])
def test_only_queued_batches_are_read_on_sqlite(tmp_path, question):
    state, sent = State(f"sqlite:///{tmp_path}/state.sqlite", lake=None), []
    with state.database.connect() as connection:
        event.listen(state.database.engine, "before_cursor_execute", lambda *call: sent.append(call[2:4]))
        getattr(state.batches, question)(*([["staging", "curated"]] if question == "queued_sizes" else []))
        ((statement, parameters),) = sent
        plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters).all()
    state.database.engine.dispose()
    assert "INDEX batches_queued" in str(plan)
