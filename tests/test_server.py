"""The page's server: its guards, its folder, and its workers."""

import json
import re
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from support.launch import serving

import ranef
from ranef.app.guards import MAX_UPLOAD, SESSION, Keys
from ranef.app.slots import read_slots
from ranef.families import FAMILIES

SLEEP = {"formula": "Reaction ~ Days + (Days | Subject)"}
ENDLESS = {
    "formula": "correct ~ trial + (trial | learner)",
    "family": "binomial",
    "bayes": True,
    "draws": 200_000,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kept") / "analyses"


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder) as own:
        yield own


def example(client, name="sleepstudy"):
    return f"/api/analyses/{client.post(f'/api/examples/{name}').json()['id']}"


def until(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.05)
    raise AssertionError("It never happened.")


def sampling(client):
    return until(
        lambda: [job for job in client.get("/api/work").json() if job["share"] is not None]
    )[0]


def test_it_listens_on_loopback_only(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert {own.laddr.ip for own in sockets if own.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Host": "elsewhere.example"}, 403),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_token_host_and_origin(server, headers, status):
    answer = server.client.get("/api/analyses", headers=headers)
    assert answer.status_code == status
    assert "script-src 'self';" in answer.headers["Content-Security-Policy"]


def test_the_browsers_ticket_works_once():
    ticket = (keys := Keys(1)).ticket
    assert [keys.admit(path, ticket) for path in ("/api/analyses", SESSION, SESSION)] == [
        False,
        True,
        False,
    ]
    assert not keys.admit(SESSION, "None")


def test_large_requests_are_refused_unread(server, folder):
    client, before = server.client, set(folder.iterdir())
    head = (
        "POST /api/analyses?name=a.csv HTTP/1.1\r\nHost: "
        f"127.0.0.1:{client.base_url.port}\r\nAuthorization: {client.headers['Authorization']}\r\n"
    )
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Length: {MAX_UPLOAD + 1}\r\n\r\n".encode())
        assert connection.recv(12).endswith(b"413")
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Length: 1000\r\n\r\nhalf of it".encode())
        until(lambda: set(folder.iterdir()) != before)
    until(lambda: set(folder.iterdir()) == before)
    assert client.post("/api/slots", content=iter([b"{}"])).status_code == 411


def test_a_request_cannot_name_a_path(server, folder):
    client = server.client
    (folder.parent / "secret.csv").write_text("a,b\n1,2\n")
    key = client.post(
        "/api/analyses", params={"name": "..\\../../secret.xlsx"}, content=b"x"
    ).json()["id"]
    assert {own.name for own in (folder / key).iterdir()} == {"analysis.json", "data.xlsx"}
    message = client.post(f"/api/analyses/{key}/preview", json={}).json()["error"]
    assert message.startswith("Cannot read 'secret.xlsx'")
    assert (
        client.post(f"/api/analyses/{key}/preview", json={"path": "../secret.csv"}).status_code
        == 400
    )
    for path in (
        "/api/analyses/%2e%2e",
        "/api/analyses/..%2fsecret.csv/data",
        f"/api/analyses/{key}/models/%2e%2e/ranef",
        "/%2e%2e/store.py",
    ):
        assert client.get(path).status_code == 404
    assert client.post("/api/examples/..").status_code in (400, 404, 405)


def test_bad_and_oversized_fits_get_messages(server):
    client, analysis = server.client, example(server.client)
    huge = {
        "formula": "Reaction ~ poly(Days, 2) * factor(Subject) * factor(Reaction) * factor(Days)"
    }
    for choices, message in [
        (SLEEP | {"family": "poisson"}, "whole numbers"),
        ({"formula": "y ~ ("}, ""),
        (huge, "the limit is"),
        (SLEEP | {"draws": "x"}, "draws"),
    ]:
        answer = client.post(f"{analysis}/models", json=choices)
        assert (answer.status_code, message in answer.json()["error"]) == (400, True)
    assert client.post(f"{analysis}/models", json=SLEEP).json()["name"] == "Model 1"


@pytest.mark.parametrize("how", ["cancel", "crash"])
def test_a_stopped_run_is_gone_and_the_next_one_works(server, how):
    client, analysis, parent = (
        server.client,
        example(server.client, "learning"),
        psutil.Process(server.process.pid),
    )
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.post, f"{analysis}/models", json=ENDLESS)
        job, workers = sampling(client), parent.children()
        busy = max(workers, key=lambda own: own.cpu_percent(0.2))
        if how == "cancel":
            client.delete(f"/api/work/{job['id']}")
        else:
            busy.kill()
        assert (
            answer.result()
            .json()["error"]
            .startswith("Cancelled" if how == "cancel" else "The work stopped")
        )
    assert not busy.is_running()
    assert (
        client.post(f"{analysis}/models", json=ENDLESS | {"bayes": False}).json()["name"]
        == "Model 1"
    )


def test_analyses_outlive_the_server_and_its_workers_do_not(tmp_path):
    with ThreadPoolExecutor() as pool, serving(tmp_path) as (_, client, process):
        analysis, old = example(client), client.headers["Authorization"]
        model = client.post(f"{analysis}/models", json=SLEEP).json()
        client.patch(analysis, json={"name": "Sleep", "draft": SLEEP})
        pool.submit(client.post, f"{example(client, 'learning')}/models", json=ENDLESS)
        sampling(client)
        workers = psutil.Process(process.pid).children()
    until(lambda: not any(own.is_running() and own.status() != "zombie" for own in workers))
    with serving(tmp_path) as (_, client, _):
        assert client.get(analysis, headers={"Authorization": old}).status_code == 401
        found = client.get(analysis).json()
        assert (found["name"], found["draft"]["formula"], found["models"]) == (
            "Sleep",
            SLEEP["formula"],
            [model],
        )
        client.delete(analysis)
        assert not (tmp_path / Path(analysis).name).exists()


def test_a_folder_of_each_version_opens(server, folder):
    for number, kept in enumerate(sorted((Path(__file__).parent / "saved").glob("analysis*"))):
        shutil.copytree(kept, folder / (key := f"{number:016x}"))
        (model,) = server.client.get(f"/api/analyses/{key}").json()["models"]
        answer = server.client.post(
            f"/api/analyses/{key}/models/{model['id']}/predict", json=model["question"]
        )
        assert float(answer.json()["value"]["rows"][0][-3]) == pytest.approx(8.75)
    assert number == 0


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 2}, "newer ranef"), ({"suffix": "/../x"}, "damaged")]
)
def test_a_folder_that_cannot_be_read_is_left_alone(server, folder, change, message):
    analysis = example(server.client)
    path = folder / Path(analysis).name / "analysis.json"
    path.write_text(text := json.dumps(json.loads(path.read_text()) | change))
    assert message in server.client.patch(analysis, json={"name": "New"}).json()["error"]
    assert path.read_text() == text
    assert Path(analysis).name in [own["id"] for own in server.client.get("/api/analyses").json()]


def test_slots_keep_what_was_typed():
    slots = read_slots("cbind(`a b`, n - `a b`) ~ 0 + log(`c d`) * f + offset(log(t)) + (x || g/h)")
    assert (slots["outcome"], slots["trials"], slots["intercept"]) == ("`a b`", "n", False)
    assert slots["terms"] == [["log(`c d`)"], ["f"], ["log(`c d`)", "f"]]
    assert slots["extras"] == ["offset(log(t))"]
    assert [(own["of"], own["correlated"], own["terms"]) for own in slots["groups"]] == [
        (["g"], False, [["x"]]),
        (["g", "h"], False, [["x"]]),
    ]
    assert read_slots('Surv(t, e == "dead") ~ 1')["event"] == 'e == "dead"'


def test_the_pages_menus_match_the_families():
    script = (Path(ranef.__file__).parent / "app" / "page" / "settings.js").read_text("utf-8")
    menus = re.findall(r'^  (\w+): \["[^"]+", (\[.*\])\],$', script, re.MULTILINE)
    assert {name: json.loads(links) for name, links in menus} == {
        name: list(own.links) * (len(own.links) > 1) for name, own in FAMILIES.items()
    }
    lists = dict(re.findall(r"^const (\w+) = (\[.*\]);$", script, re.MULTILINE))
    assert set(json.loads(lists["DISPERSED"])) == {
        n for n, own in FAMILIES.items() if own.scale_name
    }
    assert set(json.loads(lists["COUNTS"])) == {n for n, own in FAMILIES.items() if own.counts}
