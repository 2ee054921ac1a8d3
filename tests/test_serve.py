"""`serve`, with a real Prefect server: its form in a browser, its REST API, and stopping runs."""

import json
import os
import pty
import re
import signal
import subprocess
import time
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest

import tomo4d
from tests.browsing import chromium
from tests.facility import (
    TOMO4D,
    check_kept_secret,
    eventually,
    listening,
    python,
    series,
    tomo4d_says,
    unanswered_address,
)
from tests.scans import manifest, rebuilt, stored
from tomo4d import vision
from tomo4d.jobs.catalogue import JOBS
from tomo4d.jobs.served import from_form
from tomo4d.jobs.status import status
from tomo4d.jobs.tomography import RECONSTRUCT
from tomo4d.jobs.vision.catalogue import VISION_JOBS
from tomo4d.settings.tomography import ReconstructSettings

ENDED = {"COMPLETED", "FAILED", "CRASHED", "CANCELLED"}
ENDLESS = {"method": "cgls", "iterations": 500}


class Api:
    def __init__(self, url, **options):
        self.http = httpx.Client(base_url=f"{url}/api", timeout=60, trust_env=False, **options)

    def __call__(self, path, body=None, method=None):
        def send():  # As `curl --retry` does: 503 means that the database was busy.
            answer = self.http.request(
                method or ("GET" if body is None else "POST"), path, json=body
            )
            return answer.status_code != 503 and answer

        answer = eventually(send).raise_for_status()
        return answer.content and answer.json()

    def deployment(self, job):
        return self(f"/deployments/name/tomo4d-{job}/{job}")

    def trigger(self, key, **settings):
        settings = {n: str(v) if isinstance(v, os.PathLike) else v for n, v in settings.items()}
        settings["scans"] = [settings["scans"]]
        body = {"idempotency_key": key, "parameters": {"settings": settings}}
        return self(f"/deployments/{self.deployment('reconstruct')['id']}/create_flow_run", body)[
            "id"
        ]

    def ended(self, run):
        def state():
            time.sleep(0.25)
            return (found := self(f"/flow_runs/{run}")["state"])["type"] in ENDED and found

        return eventually(state, 180)

    def of_run(self, kind, run):
        return self(f"/{kind}/filter", {"flow_runs": {"id": {"any_": [run]}}})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Started in a terminal, with no password given."""
    home, logs = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("logs")
    with unanswered_address() as address:
        url, log = f"http://{address}", logs / "serve.log"
    user = {"HOME": str(home), "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2"}
    line = [*TOMO4D, "serve", "--port", address.partition(":")[2], "--runs=2", "--device=cpu"]
    screen, terminal = pty.openpty()
    environment = os.environ | user | {"OMP_NUM_THREADS": "8"}
    with (
        log.open("w") as file,
        open(screen) as shown,  # noqa: PTH123
        psutil.Popen(line, env=environment, stdout=terminal, stderr=file) as process,
    ):
        os.close(terminal)
        try:
            link = next(said.strip() for said in shown if "/sign-in/" in said)
            password = (home / ".tomo4d/prefect-password").read_text().strip()
            yield SimpleNamespace(
                url=url,
                api=Api(url, auth=tuple(password.split(":"))),
                process=process,
                log=log,
                home=home,
                link=link,
                password=password,
                joined={"HOME": str(home), "PREFECT_API_URL": f"{url}/api"},
            )
        finally:
            process.terminate()
            process.wait(60)


def test_the_server_is_private_and_serves_every_job(server):
    assert {found["name"] for found in server.api("/deployments/filter", {})} == {
        *JOBS,
        *VISION_JOBS,
    }
    assert listening(server.process) == {"127.0.0.1"}
    assert server.api("/admin/settings")["server"]["analytics_enabled"] is False
    assert (server.home / ".tomo4d/prefect-password").stat().st_mode & 0o777 == 0o600
    for auth in None, ("tomo4d", "wrong"):
        assert Api(server.url, auth=auth).http.post("/flows/filter").status_code == 401
    assert httpx.get(f"{server.url}/sign-in/wrong", trust_env=False).is_redirect


def test_a_vision_deployment_shows_the_scores_of_a_direct_run(server, tmp_path):
    data = vision.simulate("obstacles", tmp_path / "data", count=6, width=96)
    deployment = server.api.deployment("vision-obstacles-evaluate")["id"]
    body = {"parameters": {"settings": {"data": str(data)}}}
    run = server.api(f"/deployments/{deployment}/create_flow_run", body)["id"]
    assert server.api.ended(run)["type"] == "COMPLETED"
    (table,) = (a for a in server.api.of_run("artifacts", run) if a["key"] == "key-numbers")
    error = vision.evaluate("obstacles", data)["obstacles"]["distance_error_m"]
    assert {"what": "distance_error_m: obstacles", "value": f"{error:.4g}"} in json.loads(
        table["data"]
    )


def test_listening_beyond_loopback_needs_a_password(tmp_path):
    done = tomo4d_says("serve", "--host", "0.0.0.0", PREFECT_HOME=str(tmp_path / "home"))
    assert (done.returncode, "PREFECT_API_AUTH_STRING" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 1200, "height": 1000})


def test_a_run_starts_from_the_form_and_shows_its_artifacts(server, page, tmp_path):
    """It leaves screenshots in its temporary folder."""
    scan, out, requested = series(tmp_path / "s.nxs", frames=3), tmp_path / "<b>out", []
    tomo4d.reconstruct(scan, out, bin=2)  # The form's own `bin` of 1 must not override this.
    page.on("request", lambda request: requested.append(request.url))
    page.goto(server.link, wait_until="commit")
    page.wait_for_url(lambda url: url != server.link, wait_until="commit")
    assert httpx.get(server.link, trust_env=False).is_redirect  # It works only once.
    page.goto(f"{server.url}/deployments/deployment/{server.api.deployment('run')['id']}/run")
    page.get_by_role("button", name="Add item").first.click()
    page.get_by_role("tabpanel").get_by_role("textbox").first.fill(str(scan))
    page.get_by_role("textbox", name="Out", exact=True).fill(str(out))
    page.get_by_role("spinbutton", name="Classes").fill("2")
    page.get_by_text(JOBS["run"].settings.model_fields["classes"].description).wait_for()
    page.screenshot(path=tmp_path / "form.png")
    page.get_by_role("spinbutton", name=re.compile(r"^Steps")).fill("10")

    def submitted():  # 503 means that the database was busy.
        with page.expect_response("**/create_flow_run") as answer:
            page.get_by_role("button", name="Submit").click()
        assert answer.value.ok or answer.value.status == 503, answer.value.text()
        return answer.value.json().get("id")

    run = eventually(submitted)
    page.goto("about:blank")  # The UI's polling would slow the run down.
    assert server.api.ended(run)["type"] == "COMPLETED"
    assert manifest(out)["settings"]["bin"] == 2

    page.goto(f"{server.url}/runs/flow-run/{run}")
    page.get_by_text("Computing on the CPU").wait_for()
    page.get_by_role("tab", name="Artifacts").click()
    for stage in manifest(out)["timings"]:
        page.get_by_text(f"{stage}: 100%", exact=True).wait_for()
    page.screenshot(path=tmp_path / "run.png")
    links = [
        page.get_by_role("link", name=name).get_attribute("href")
        for name in ("TABLE key-numbers", "IMAGE slice")
    ]
    page.goto(server.url + links[0])
    for text in "3 × 1 × 64 × 64", str(out):
        page.get_by_role("cell", name=text).wait_for()
    page.screenshot(path=tmp_path / "numbers.png")
    page.goto(server.url + links[1])
    page.wait_for_function("""document.querySelector('img[src^="data:image/png"]')?.naturalWidth""")
    page.screenshot(path=tmp_path / "slice.png")
    assert all(url.startswith((server.url, "data:", "blob:")) for url in requested)


def test_two_runs_of_many_blocks_at_once_and_a_repeated_request(server, tmp_path):
    scan = series(tmp_path / "s.nxs", frames=250, rows=1, columns=32, projections=8)
    requests = [{"key": name, "scans": scan, "out": tmp_path / name} for name in ("a", "a", "b")]
    first, again, second = (server.api.trigger(**request) for request in requests)
    assert first == again != second
    for run, name in (first, "a"), (second, "b"):
        assert server.api.ended(run)["type"] == "COMPLETED"
        assert sum(stage["blocks"] for stage in manifest(tmp_path / name)["timings"].values()) > 500
        assert manifest(tmp_path / name)["settings"]["device"] == "cpu"
        assert len(eventually(lambda run=run: server.api.of_run("task_runs", run))) <= len(
            RECONSTRUCT
        )
    assert np.array_equal(stored(tmp_path / "a"), stored(tmp_path / "b"))
    assert "Traceback" not in server.log.read_text()
    assert "database is locked" not in server.log.read_text()
    with pytest.raises(httpx.HTTPStatusError, match="409"):
        server.api.trigger("c", scans=scan, out=tmp_path / "c", bin=0)


def test_cancelling_or_ending_a_run_stops_its_workers_and_says_so(server, tmp_path):
    scan, cancelled, ended = series(tmp_path / "s.nxs", frames=40), tmp_path / "a", tmp_path / "b"
    run = server.api.trigger("cancel", scans=scan, out=cancelled, center=63.5, **ENDLESS)
    eventually(lambda: list(cancelled.rglob("c.*")))
    workers = server.process.children(recursive=True)
    database = server.home / ".tomo4d/prefect"
    secret = server.password.partition(":")[2]
    check_kept_secret(secret, server.process, tmp_path, server.log.parent, database)
    server.api(f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    assert server.api.ended(run)["type"] == "CANCELLED"
    assert not psutil.wait_procs(workers, 60)[1]
    assert status(cancelled)["state"] == "stopped"

    # A command that reports to the server, ended as SLURM ends a job.
    line = [*TOMO4D, "reconstruct", scan, "-o", ended, "--center=63.5"]
    line += [f"--{name}={value}" for name, value in ENDLESS.items()]
    with subprocess.Popen(
        line, env=os.environ | server.joined, stderr=subprocess.PIPE, text=True
    ) as command:
        eventually(lambda: list(ended.rglob("c.*")))
        command.send_signal(signal.SIGTERM)
        assert "Traceback" not in command.stderr.read()
    latest = server.api("/flow_runs/filter", {"sort": "START_TIME_DESC", "limit": 1})[0]
    assert (latest["parameters"]["settings"]["out"], latest["state_type"]) == (
        str(ended),
        "CRASHED",
    )


def test_a_schedule_runs_and_outlasts_a_second_serve_that_joins_with_the_password(server, tmp_path):
    scan, out = series(tmp_path / "s.nxs", frames=3), tmp_path / "out"
    path = f"/deployments/{server.api.deployment('reconstruct')['id']}"
    settings = {"scans": [str(scan)], "out": str(out)}
    server.api(path, {"parameters": {"settings": settings}}, "PATCH")
    (made,) = server.api(f"{path}/schedules", [{"schedule": {"interval": 3600}, "active": False}])
    colleague = server.joined | {"HOME": str(tmp_path)}
    assert "401 Unauthorized" in tomo4d_says("serve", **colleague).stderr
    environment = os.environ | colleague | {"PREFECT_API_AUTH_STRING": server.password}
    with subprocess.Popen([*TOMO4D, "serve"], env=environment, stdout=subprocess.PIPE) as second:
        said = second.stdout.readline()
        second.terminate()
    assert said.decode().endswith(f" at {server.url}\n")
    schedule = f"{path}/schedules/{made['id']}"
    server.api(schedule, {"active": True, "schedule": {"interval": 5}}, "PATCH")
    eventually(lambda: (out / "run.json").exists())
    server.api(schedule, method="DELETE")
    eventually(lambda: manifest(out)["complete"])
    assert np.array_equal(stored(out), rebuilt(scan))


def test_a_script_that_imports_a_flow_has_a_password(server):
    script = "import prefect, tomo4d.flows.tomography; s = prefect.settings.get_current_settings()"
    script += "; print(*(p and p.get_secret_value() for p in (s.api.auth_string, s.server.api.auth_string)))"
    assert python("-c", script, **server.joined).stdout.split() == [server.password, "None"]
    # With no server named, Prefect would start a temporary one with these settings.
    given, required = python("-c", script, HOME=str(server.home)).stdout.split()
    assert given == required not in ("None", server.password)


def test_a_line_break_in_a_box_of_the_form_is_not_part_of_the_path():
    typed = ReconstructSettings(scans=[" /raw/a b.nxs\n"], out="/out\r\n", bin=2)
    assert from_form(typed) == ReconstructSettings(scans=["/raw/a b.nxs"], out="/out", bin=2)
