"""The server and the export."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import threading
import time

import faiss
import httpx2
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import transnets
from transnets.cli import main
from transnets.jobs.session import start_ray
from transnets.serving import live
from transnets.serving.http import RecommendRequest, create_app


@pytest.fixture(scope="module")
def client(shop):
    with TestClient(create_app(str(shop))) as client:
        yield client


def rows(table, *without):
    return table.drop_columns(list(without)).to_pylist()


def test_each_endpoint_answers_as_its_call_does(client, shop):
    model = transnets.load(shop)

    def post(path, **body):
        answer = client.post(path, json=body).raise_for_status().json()
        assert answer.pop("model") == model.version
        return answer

    assert post("/recommend", user_id="u1", k=3) == {"items": rows(model.recommend("u1", 3), "user_id")}
    options = {"history": ["cake1"], "candidates": ["cake2", "cake3", "odd"], "exclude": ["cake3"]}
    assert post("/recommend", **options) == {"items": rows(model.recommend(**options), "user_id")}
    review = {"item_id": "pizza1", "rating": 5, "text": "superb pizza", "time": "2020-02-01T00:00:00Z"}
    expected = model.recommend("u1", history=pd.DataFrame([review]))["item_id"].to_list()
    assert [
        item["item_id"] for item in post("/recommend", user_id="u1", history=[review])["items"]
    ] == expected
    assert post("/similar", item_id="cake1") == {"items": rows(model.similar("cake1"), "similar_to")}
    assert post("/search", text="curry") == {"items": rows(model.search("curry"), "text")}
    assert post("/predict", user_id="u1", item_id="cake1") == model.predict("u1", "cake1")._asdict()
    assert post("/predict", user_id=7, item_id=["cake1"]) == {
        "items": rows(model.predict(7, ["cake1"]), "user_id")
    }
    assert post("/explain", user_id="u1", item_id="cake20") == {
        "reasons": rows(model.reasons("u1", "cake20"), "item_id"),
        "reviews": [],
    }
    assert len(post("/explain", user_id="u1", item_id="cake1")["reviews"]) == 3
    assert 'transnets_request_seconds_count{path="/similar",status="200"} 1.0' in client.get("/metrics").text
    assert "/recommend" in client.get("/openapi.json").json()["paths"]


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ("{}", 422, "user_id or history"),
        ("{", 422, "JSON"),
        ('{"user_id": "u1", "k": 0}', 422, "k:"),
        ('{"user_id": "u1", "k": NaN}', 422, "k:"),
        ('{"user": "u1"}', 422, "user:"),
        ('{"user_id": "\\ud800"}', 422, "user_id:"),
        ('{"user_id": "u1", "where": {"brand": "x"}}', 422, "where: "),
        ('{"history": [{"item_id": "cake1", "rating": 99}]}', 422, "history"),
        pytest.param('{"history": [' + '"a",' * 1000 + '"a"]}', 422, "history:", id="long"),
        pytest.param(" " * (2**20 + 1), 413, "body", id="large"),
    ],
)
def test_a_bad_request_gets_a_4xx_that_names_the_field(client, body, status, named):
    answer = client.post("/recommend", content=body, headers={"content-type": "application/json"})
    assert (answer.status_code, named in answer.json()["detail"]) == (status, True), answer.text


def test_any_address_but_loopback_needs_a_token_and_a_token_is_checked(shop, refusal):
    assert "needs a token" in refusal("serve", shop, "--host", "0.0.0.0")
    client = TestClient(create_app(str(shop), token="secret"))
    asked = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer secret"}]
    assert [client.get("/metrics", headers=each).status_code for each in asked] == [401, 401, 200]
    assert client.post("/recommend", json={"user_id": "u1"}).status_code == 401
    assert client.get("/healthz").status_code == 200


def test_without_the_extra_the_command_says_how_to_install_it(shop, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "pip install 'transnets[serve]'" in refusal("serve", shop)


def test_too_much_load_is_refused_and_a_batch_gives_each_user_their_own(shop, monkeypatch):
    monkeypatch.setattr(live, "MOST_WAITING", 20)
    app, model = create_app(str(shop)), transnets.load(shop)

    async def flood():
        async with httpx2.AsyncClient(
            transport=httpx2.ASGITransport(app), base_url="http://localhost"
        ) as client:
            return await asyncio.gather(
                *(client.post("/recommend", json={"user_id": f"u{n % 9}"}) for n in range(200))
            )

    answers = asyncio.run(flood())
    assert {answer.status_code for answer in answers} == {200, 503}
    for number, answer in enumerate(answers):
        if answer.is_success:
            assert (
                answer.json()["items"][0]["item_id"]
                == model.recommend(f"u{number % 9}")["item_id"][0].as_py()
            )


def test_it_moves_to_a_newer_run_with_no_failed_or_mixed_answer(shop, trusting, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "WATCH_SECONDS", 0.02)
    expected = {
        (model := transnets.load(run)).version: rows(model.recommend("u1"), "user_id")
        for run in (shop, trusting)
    }
    shutil.copytree(shop, tmp_path / "runs/1")
    shutil.copytree(trusting, tmp_path / "damaged").joinpath("model/weights.safetensors").write_text("")
    with TestClient(create_app(str(tmp_path / "runs"))) as client:

        def ask_until(done):
            deadline = time.monotonic() + 120
            while not done(answer := client.post("/recommend", json={"user_id": "u1"}).json()):
                assert answer["items"] == expected[answer["model"]]
                assert time.monotonic() < deadline
            return answer

        (tmp_path / "damaged").rename(tmp_path / "runs/2")
        ask_until(lambda _: "transnets_failed_loads 1.0" in client.get("/metrics").text)
        threading.Thread(target=shutil.copytree, args=(trusting, tmp_path / "runs/3")).start()
        newer = list(expected)[1]
        assert ask_until(lambda answer: answer["model"] == newer)["items"] == expected[newer]


def test_it_does_not_step_back_while_its_run_is_made_again(shop, trusting, tmp_path):
    for name, run in {"1": trusting, "2": shop}.items():
        shutil.copytree(run, tmp_path / name)
    served = live.LiveModel(str(tmp_path))
    (tmp_path / "2/model/model.json").unlink()
    served.refresh()
    assert served.model.version == transnets.load(shop).version
    shutil.rmtree(tmp_path / "2")
    served.refresh()
    assert served.model.version == transnets.load(trusting).version


def test_a_whole_number_is_one_id_however_it_is_written():
    assert RecommendRequest(user_id=3.0, exclude=[46.0, 7]).model_dump(exclude_unset=True) == {
        "user_id": "3",
        "exclude": ["46", "7"],
    }


def test_the_command_serves_on_loopback_under_its_own_name(shop):
    command = [sys.executable, "-m", "transnets", "serve", str(shop), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with httpx2.Client(trust_env=False, timeout=60) as client:
                assert len(client.post(f"{url}/recommend", json={"user_id": "u1"}).json()["items"]) == 10
                assert client.get(f"{url}/healthz", headers={"Host": "shop.invalid"}).status_code == 400
        finally:
            server.terminate()


@pytest.mark.slow
def test_the_same_application_runs_on_ray_serve(shop):
    script = f"from tests.serving.test_http import on_ray_serve; on_ray_serve({str(shop)!r})"
    subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"TRANSNETS_TOKEN": "secret"},
        check=True,
        timeout=300,
    )


def on_ray_serve(shop):
    """In a process of its own, whose Ray has the token."""
    start_ray()
    from ray import serve

    from transnets.jobs.serve import build

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    try:
        serve.run(build({"run": str(shop)}))
        with httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
            assert client.post("/recommend", json={"user_id": "u1"}).status_code == 401
            client.headers["Authorization"] = "Bearer secret"
            answer = client.post("/recommend", json={"user_id": "u1"}).json()
        expected = pd.DataFrame(rows(transnets.load(shop).recommend("u1"), "user_id"))
        pd.testing.assert_frame_equal(pd.DataFrame(answer["items"]), expected, atol=1e-4)  # it has one thread
    finally:
        serve.shutdown()


def test_exported_vectors_find_each_users_kind_in_faiss(shop, tmp_path, refusal):
    assert main(["export", str(shop), "--output", str(tmp_path / "out")]) == 0
    items, users = (pd.read_parquet(tmp_path / f"out/{name}.parquet") for name in ("items", "users"))
    assert (list(items), len(items), len(users)) == (["item_id", "title", "vector"], 84, 300)
    index = faiss.IndexFlatIP(len(items["vector"][0]))
    index.add(np.stack(items["vector"]))
    nearest = items["item_id"].to_numpy()[index.search(np.stack(users["vector"]), 20)[1]]
    best = transnets.load(shop).recommend(users["user_id"], k=1)["item_id"]
    assert np.mean([item in found for item, found in zip(best, nearest, strict=True)]) > 0.9
    assert "holds vectors already" in refusal("export", shop, "--output", tmp_path / "out")
    assert "did not write" in refusal("export", shop, "--output", shop, "--overwrite")
