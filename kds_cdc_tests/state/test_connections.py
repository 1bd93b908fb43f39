import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kds_cdc.backends import Backends
from kds_cdc.backends.state import State
from kds_cdc.backends.state.database import Database
from kds_cdc.settings import Settings


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="Only Linux has these options")
@pytest.mark.parametrize(("query", "milliseconds"), [("", 60_000), ("?tcp_user_timeout=5000", 5_000)])
def test_a_connection_whose_packets_vanish_is_given_up_within_a_minute(state_url, query, milliseconds):
    database = Database(state_url + query)
    names = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT, socket.TCP_USER_TIMEOUT)
    with database.engine.connect() as used, socket.socket(fileno=socket.dup(used.connection.fileno())) as ours:
        idle, interval, count, unanswered = (ours.getsockopt(socket.IPPROTO_TCP, name) for name in names)
        assert ours.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    database.engine.dispose()
    assert idle + interval * count <= 60
    assert unanswered == milliseconds


def test_threads_that_ask_at_once_get_the_same_state_store(home, monkeypatch):
    create = State.__init__
    monkeypatch.setattr(State, "__init__", lambda *arguments: (time.sleep(0.05), create(*arguments))[1])
    backends = Backends(Settings())
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: backends.state, range(4))) == {backends.state}
