"""Each private use of Dask, called bare on a real cluster, so that a change in Dask fails here."""

import json
from urllib.parse import urljoin
from urllib.request import urlopen

import pytest

from dasksr.engine.execution import dashboard, dask_internals
from dasksr.engine.execution.extras import going_on_without


def test_workers_fetch_what_is_shared_until_its_client_is_gone(client):
    client.run_on_scheduler(dask_internals.share, client.id, "kept", b"bytes")
    client.run_on_scheduler(dask_internals.share, "a client that died", "lost", b"bytes")
    assert client.submit(dask_internals.fetch_shared, "kept").result() == b"bytes"
    assert "lost" not in client.get_metadata("dasksr")
    client.run_on_scheduler(dask_internals.share, client.id, "kept", None)
    assert "kept" not in client.get_metadata("dasksr")


def test_notes_of_submissions_are_forgotten(client):
    def notes(dask_scheduler):
        spans = dask_scheduler.extensions["spans"].spans.values()
        return sum(len((span.metadata or {}).get("collections", [])) for span in spans)

    client.submit(abs, -7, pure=False).result()
    before = client.run_on_scheduler(notes)
    dask_internals.forget_submissions(client)
    assert client.run_on_scheduler(notes) < before


def test_every_worker_tells_its_threads_and_memory(client):
    facts = dask_internals.worker_facts(client)
    assert [(one["nthreads"], one["memory_limit"] > 0) for one in facts] == [(1, True)] * 2


def test_a_result_is_awaited_on_the_loop_of_the_client(client):
    async def result(future):
        return await client.gather(future, asynchronous=True)

    assert dask_internals.on_client_loop(client, result(client.submit(abs, -3))).result(30) == 3


def test_the_page_is_served_and_listed_and_takes_posts(client):
    for _ in range(2):
        client.run_on_scheduler(dashboard._add_page)
        client.run_on_scheduler(dask_internals.list_page)
    dask_internals.post(client, run="bare", client=client.id, text='{"state": "running"}')
    dask_internals.post(client, run="killed", client="gone", text='{"state": "running"}')
    with urlopen(urljoin(client.dashboard_link, "dasksr.json")) as answer:
        assert [run["state"] for run in json.load(answer)["runs"][:2]] == ["stopped", "running"]
    with urlopen(client.dashboard_link) as answer:
        assert answer.read().count(b'href="dasksr"') == 1


@pytest.mark.parametrize(("error", "warnings"), [(AttributeError("spans"), 1), (TimeoutError(), 0)])
def test_a_step_that_breaks_is_reported_once(error, warnings, caplog):
    for _ in range(2):
        with going_on_without("a trial step"):
            raise error
    assert (
        caplog.text.count("goes on without a trial step (spans)") == len(caplog.records) == warnings
    )
