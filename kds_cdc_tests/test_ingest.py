"""Large files are landed by a second process, and their stages overlap."""

import pytest

from kds_cdc.backends import Backends
from kds_cdc.errors import InputError
from kds_cdc.model.batches import unobserved
from kds_cdc.settings import Settings
from kds_cdc.stages import ingest, promotion, second_process
from kds_cdc_tests.captures import capture, register
from kds_cdc_tests.truth import differences

SERVICE = capture("service")


@pytest.fixture
def run(home, monkeypatch):
    monkeypatch.setattr(second_process, "WORTHWHILE_BYTES", 0)
    monkeypatch.setattr(promotion, "OVERLAP_RECORDS", 0)
    backends = Backends(Settings(batch_bytes=400_000))
    register(backends, SERVICE.companies)

    def run(paths):
        with ingest.writing(backends, paths) as written:
            assert ingest.ingest(backends, written, unobserved, progress.append) == {}

    progress = []
    return backends, run, progress


def test_files_landed_by_the_second_process_converge_on_the_source(run, tmp_path):
    backends, run, progress = run
    paths = [tmp_path / f"{part}.ndjson" for part in range(3)]
    for part, path in enumerate(paths):
        path.write_bytes(b"\n".join(SERVICE.bodies[part::3]))
    run(paths)
    assert differences(backends, SERVICE) == []
    assert sum(progress) == sum(path.stat().st_size for path in paths)


def test_its_error_names_the_file_and_what_came_before_stays_landed(run, tmp_path):
    backends, run, _ = run
    (cut := tmp_path / "cut.ndjson.gz").write_bytes(SERVICE.events_file.read_bytes()[:100])
    with pytest.raises(InputError, match=r"cut\.ndjson\.gz is cut short"):
        run([SERVICE.events_file, cut])
    assert backends.state.outcomes()["landed"] == len(SERVICE.bodies)
