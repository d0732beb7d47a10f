"""examples/service, under uvicorn in a process of its own."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psycopg
import pytest

from tests.services import free_port, wait_for_port


class Service:
    def __init__(self, url, folder):
        self.url, self.port, self.output = url, free_port(), folder / "output"
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=120, trust_env=False)

    def start(self, **settings):
        command = [sys.executable, "-m", "uvicorn", "examples.service.app:app", "--port", str(self.port)]
        command += ["--timeout-graceful-shutdown", "1"]
        env = {**os.environ, "DATABASE_URL": self.url, "LEASE_SECONDS": "2", **settings}
        with self.output.open("a") as output:
            self.process = subprocess.Popen(command, cwd=Path(__file__).parents[2], env=env, stdout=output)
        wait_for_port(self.port, self.process)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def get(self, path, who="manager@north", **headers):
        return self.client.get(path, headers={"Cookie": f"session={who}", **headers})

    def post(self, path, who="manager@north", key="k1", **body):
        return self.client.post(path, json=body, headers={"Cookie": f"session={who}", "Idempotency-Key": key})

    def begin(self, who="clerk@north"):
        return self.post("/jobs", who, text="Refund what has come back.").json()["job"]

    def events(self, job, earlier=(), who="clerk@north"):
        """Up to the next pause or the end, as a browser that has had the `earlier` ones would ask."""
        response = self.get(f"/jobs/{job}/events", who, **{"Last-Event-ID": earlier[-1]["id"]} if earlier else {})
        frames = [dict(line.split(": ", 1) for line in frame.split("\n")) for frame in response.text.split("\n\n")[:-1]]
        return [{**frame, "data": json.loads(frame["data"])} for frame in frames if "data" in frame]

    def column(self, query):
        with psycopg.connect(self.url) as db:
            return [value for (value,) in db.execute(query)]

    def refunded(self):
        return self.column("SELECT id FROM orders WHERE refunded ORDER BY id")

    def approve_and_hold_at_o2(self, job, stack):
        """The second refund waits for a row lock until `stack` is closed."""
        (preview,) = self.get("/inbox").json()
        requests = stack.enter_context(ThreadPoolExecutor())
        stack.enter_context(psycopg.connect(self.url)).execute("SELECT FROM orders WHERE id = 'o2' FOR UPDATE")
        request = requests.submit(self.post, f"/jobs/{job}/approve", digest=preview["digest"])
        waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
        while not self.column(waiting):
            assert not request.done(), request.result().text
            time.sleep(0.05)
        return request


@pytest.fixture
def service(postgres_url, tmp_path):
    service = Service(postgres_url, tmp_path)
    with service.client:
        yield service
    service.kill()


def test_a_server_that_is_killed_inside_a_refund_loses_no_event_and_repeats_no_refund(service):
    service.start()
    job = service.begin()
    seen = service.events(job)
    (preview,) = service.get("/inbox").json()
    assert [call["args"]["order_id"] for call in preview["calls"]] == ["o1", "o2", "o3"]
    assert (service.begin(), service.refunded()) == (job, [])
    with ExitStack() as stack:
        service.approve_and_hold_at_o2(job, stack)
        service.kill()
    service.start()
    seen += service.events(job, seen)
    (doubt,) = service.get("/inbox").json()
    assert (doubt["kind"], doubt["args"]["order_id"], service.refunded()) == ("in_doubt", "o2", ["o1"])
    result = service.post(f"/jobs/{job}/settle", id=doubt["id"], was_made=False).json()
    assert (result["ok"], result["response"], service.refunded()) == (True, "Orders refunded: 3.", ["o1", "o2", "o3"])
    seen += service.events(job, seen)
    ends = [event for event in seen if event["event"] == "result"]
    assert [event["data"]["status"] for event in ends] == ["needs_approval", "in_doubt", "done"]
    assert [event for event in seen if event not in ends[:-1]] == service.events(job)


def test_a_deploy_lets_a_turn_finish_and_sends_its_traces(service):
    service.start()
    job = service.begin()
    service.events(job)
    with ExitStack() as stack:
        request = service.approve_and_hold_at_o2(job, stack)
        service.process.terminate()
        request.exception()  # the server has dropped it
    service.process.wait()
    assert service.refunded() == ["o1", "o2", "o3"]
    assert service.column("SELECT labels ->> 'status' FROM planner_threads WHERE labels ? 'status'") == ["done"]
    assert service.output.read_text().count('"name": "execute_tool refund"') == 3


def test_tenants_have_their_own_jobs_managers_and_budgets(service):
    service.start(DAILY_TOKENS="10")
    assert service.post("/jobs", text=" ").status_code == 400
    job = service.begin()
    service.events(job)
    assert service.post("/jobs", key="k2", text="Again.").status_code == 429
    assert service.get("/inbox", "manager@south").json() == []
    other = service.begin("clerk@south")
    (preview,) = service.events(other, who="clerk@south")[-1]["data"]["pending"]
    assert [call["args"]["order_id"] for call in preview["calls"]] == ["o5"]
    for who, status in {"": 401, "clerk@south": 403, "manager@north": 404}.items():
        assert service.post(f"/jobs/{other}/approve", who, digest=preview["digest"]).status_code == status
    assert [service.get(f"/jobs/{name}/events").status_code for name in (other, "unknown")] == [404, 404]
    assert service.post(f"/jobs/{job}/approve", digest=preview["digest"]).status_code == 409
    assert service.post(f"/jobs/{other}/reject", "manager@south", digest=preview["digest"]).status_code == 200
    assert (service.get("/inbox", "manager@south").json(), service.refunded()) == ([], [])
