from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import jsonschema_rs
import pytest

from regnexe_core.extend import EventData, EventType
from tests.support.command_line import WEATHER
from tests.support.model_server import ModelServer, call, call_raw, fail, say
from tests.support.serving import SHOP, Served, ask_refund, events_in, run, start_waiting


@pytest.fixture(scope="module")
def model():
    with ModelServer() as model:
        yield model


@pytest.fixture(scope="module")
def server(tmp_path_factory, model):
    with Served(tmp_path_factory.mktemp("served"), *WEATHER, *SHOP, env=model.env) as server:
        yield server


@pytest.fixture
def client(server):
    return server.client


def ids(response):
    return [each["capability_id"] for each in response.json()]


def decide(client, session_id, approval, verdict, **more):
    decision = {"id": approval["id"], "verdict": verdict, **more}
    return client.post(f"/api/sessions/{session_id}/decisions", json={"decisions": [decision], "wait": True})


def test_capabilities_are_listed_searched_and_paged(client):
    everything = ids(client.get("/api/capabilities"))
    assert ids(client.get("/api/capabilities?limit=2&offset=1")) == everything[1:3]
    assert ids(client.get("/api/capabilities?tag=money")) == ["shop.refund", "shop.wait_for"]
    assert ids(client.get("/api/capabilities?query=refund an order&tag="))[0] == "shop.refund"
    assert client.get("/api/capabilities?limit=-1").status_code == 422


def test_search_matches_the_start_of_a_word_and_finds_a_sub_agent_by_its_own_tool(client):
    assert ids(client.get("/api/capabilities?query=REFU"))[0] == "shop.refund"
    assert ids(client.get("/api/capabilities?query=estimate_trip"))[0] == "weather.expense_estimator"
    assert ids(client.get("/api/capabilities?id=shop.refund&id=missing")) == ["shop.refund"]


def test_a_plugin_shows_what_it_borrows_and_owns_but_no_prompt_or_path(client):
    response = client.get("/api/plugins/weather")
    members = {each["capability_id"]: each for each in response.json()["capabilities"]}
    assert members["weather.travel_advisor"]["allowed_tools"] == ["weather.get_weather"]
    assert [each["name"] for each in members["weather.expense_estimator"]["owns"]] == ["estimate_trip_cost"]
    assert "You advise" not in response.text and "weather.py" not in response.text


def test_a_session_is_created_listed_read_and_deleted(client, model):
    session_id = client.post("/api/sessions").json()["session_id"]
    url = f"/api/sessions/{session_id}"
    assert client.get(url).json()["status"] == client.get("/api/sessions").json()[0]["status"] == "new"
    model.script += [say("One."), fail()]
    assert client.post(f"{url}/runs", json={"goal": "First", "wait": True}).json()["final_text"] == "One."
    assert client.get("/api/sessions").json()[0]["status"] == "completed"
    client.post(f"{url}/runs", json={"goal": "Second", "wait": True})
    (latest,) = client.get("/api/sessions?limit=1").json()
    assert (latest["session_id"], latest["title"], latest["status"]) == (session_id, "First", "error")
    assert client.delete(url).status_code == 204
    assert client.get(url).status_code == 404


def test_a_session_is_renamed_and_found_by_the_words_of_its_title(server, client, model):
    def found(query):
        return [each["session_id"] for each in client.get("/api/sessions", params={"query": query}).json()]

    model.script += [say("Done.")]
    run(client, "trip", "Plan a trip to Oslo")
    assert found("oslo TRIP") == ["trip"]
    assert client.patch("/api/sessions/trip", json={"title": " "}).status_code == 422
    assert client.patch("/api/sessions/trip", json={"title": "Große Reise"}).status_code == 204
    assert (found("oslo"), found("GROSSE")) == ([], ["trip"])
    detail = client.get("/api/sessions/trip").json()
    assert (detail["title"], detail["status"]) == ("Große Reise", "completed")
    assert server.events("trip") == detail["events"]
    assert server.events("trip", detail["events"][-1]["position"]) == []


def test_the_stream_of_a_session_without_a_run_ends_at_once(server, client):
    assert server.events(client.post("/api/sessions").json()["session_id"]) == []


def test_a_run_outlives_its_connection_and_a_reconnection_loses_nothing(server, client):
    assert start_waiting(client, "again").status_code == 202
    with client.stream("GET", "/api/sessions/again/events") as response:
        first = next(events_in(response))
    headers = {"Last-Event-ID": str(first["position"])}
    with client.stream("GET", "/api/sessions/again/events?after=0", headers=headers) as response:
        (server.folder / "again").touch()
        rest = list(events_in(response))
    assert [first, *rest] == client.get("/api/sessions/again").json()["events"]
    assert rest[-1]["data"]["result"]["final_text"] == "Found again"
    assert server.events("again", rest[-1]["position"]) == server.events("again", 10**30) == []
    assert client.get("/api/sessions/again/events").text.startswith(f"id: {first['position']}\n")


def test_of_simultaneous_runs_in_one_session_only_one_starts_and_it_can_be_cancelled(server, client):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: start_waiting(client, "busy").status_code, range(4))) == [202, 409, 409, 409]
    assert client.get("/api/sessions/busy").json()["status"] == "running"
    assert client.delete("/api/sessions/busy").status_code == 409
    assert client.post("/api/sessions/busy/cancel").json() == {"cancelled": True}
    assert server.events("busy")[-1]["data"]["result"]["status"] == "cancelled"
    assert client.post("/api/sessions/busy/cancel").json() == {"cancelled": False}


def test_a_failed_run_is_resumed(server, client, model):
    model.script += [fail(), say("Better.")]
    client.post("/api/sessions/failed/runs", json={"goal": "Try", "wait": True})
    after = client.post("/api/sessions/failed/resume").json()["after"]
    events = server.events("failed", after)
    assert (events[0]["type"], events[-1]["data"]["result"]["final_text"]) == ("run_resumed", "Better.")


def test_a_gated_tool_runs_only_once_approved_and_only_once(server, client):
    approval = ask_refund(client, "gate", 7)
    assert approval | {"session_id": "gate"} in client.get("/api/approvals").json()
    assert decide(client, "gate", approval, "edit", arguments={"order": "many"}).status_code == 422
    assert decide(client, "gate", approval, "approve", arguments={"order": 1}).status_code == 422
    assert decide(client, "gate", {"id": "unknown"}, "approve").status_code == 404
    assert not (server.folder / "ledger.txt").exists()
    for _ in range(2):
        assert decide(client, "gate", approval, "edit", arguments={"order": 8}).json()["final_text"] == "Refunded 8"
    assert decide(client, "gate", approval, "reject").status_code == 409
    assert (server.folder / "ledger.txt").read_text() == "default 8\n"
    assert "gate" not in [each["session_id"] for each in client.get("/api/approvals").json()]


@pytest.mark.parametrize(("verdict", "field"), [("reject", "message"), ("respond", "result")])
def test_the_model_is_told_what_the_person_said(client, model, verdict, field):
    model.script += [call("shop.refund", order=1), say("Noted.")]
    (approval,) = client.post(f"/api/sessions/{verdict}/runs", json={"goal": "Go", "wait": True}).json()["pending"]
    assert decide(client, verdict, approval, verdict, **{field: "By post"}).json()["final_text"] == "Noted."
    assert "By post" in model.requests[-1].results[0]


def test_whatever_a_model_writes_stays_strict_json(server, client, model):
    text = "a\u2028b\n\ndata: c \ud83d"
    model.script += [call_raw("weather.get_weather", '{"city": NaN, "\\ud800": 1e999}'), say(text)]
    result = client.post("/api/sessions/odd/runs", json={"goal": "Go", "wait": True}).json()
    assert result["final_text"].startswith(text[:-1])
    assert server.events("odd")[-1]["data"]["result"] == result
    client.get("/api/sessions/odd").json(parse_constant=pytest.fail)


@pytest.mark.parametrize(
    "body",
    [
        '{"goal": "\\ud800"}',
        '{"goal": NaN}',
        '{"goal": 1e999}',
        '{"goal": " "}',
        '{"goal": "a", "capability_id": "shop.refund"}',
        '{"goal": "a", "user_id": "ann"}',
        pytest.param('{"goal": ' + "9" * 5000 + "}", id="long number"),
        pytest.param("[" * 100_000 + "]" * 100_000, id="deep"),
        "{",
        "",
        b"\xff",
    ],
)
def test_a_bad_body_is_refused_and_starts_nothing(client, body):
    response = client.post("/api/sessions/bad/runs", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code in (400, 422)
    assert response.json()["error"]["type"] == "invalid_request"
    assert client.get("/api/sessions/bad").status_code == 404


@pytest.mark.parametrize(("session_id", "value"), [("deep", "[" * 197 + "]" * 197), ("huge", "1e999")], ids=len)
def test_arguments_at_the_edge_of_what_is_admitted_leave_a_readable_session(client, session_id, value):
    body = f'{{"capability_id": "shop.refund", "wait": true, "arguments": {{"order": {value}}}}}'
    url = f"/api/sessions/{session_id}"
    response = client.post(f"{url}/runs", content=body, headers={"Content-Type": "application/json"})
    assert response.json()["status"] == client.get(url).json()["status"] == "error"


@pytest.mark.parametrize("session_id", ["", "a/b", "..", "a\n", "x" * 513], ids=len)
def test_a_session_id_that_no_url_could_name_is_refused(client, session_id):
    assert client.post("/api/sessions", json={"session_id": session_id}).status_code == 422


def test_responses_fit_the_openapi_document(client, model):
    document = client.get("/openapi.json").json()
    model.script += [call("shop.refund", order=1), say("No refund.")]
    decide(client, "typed", run(client, "typed")["pending"][0], "reject")
    ask_refund(client, "typed", 1)
    lists = ["me", "limits", "capabilities", "plugins", "sessions", "approvals", "audit", "usage"]
    for path in [*(f"/api/{each}" for each in lists), "/api/sessions/{session_id}"]:
        schema = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        body = client.get(path.format(session_id="typed")).json()
        assert body, path
        jsonschema_rs.validate(schema | {"components": document["components"]}, body)
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404


def test_the_openapi_document_gives_the_data_of_each_type_of_event(client):
    document = client.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    stream = document["paths"]["/api/sessions/{session_id}/events"]["get"]["responses"]["200"]["content"]
    assert set(stream["text/event-stream"]["schema"]["discriminator"]["mapping"]) == set(get_args(EventType))
    data = [schemas[f"{each.title().replace('_', '')}Data"] for each in get_args(EventType)]
    assert {key for each in data for key in each["properties"]} == set(EventData.__annotations__)
    assert schemas["ToolResultData"]["properties"]["is_error"]["type"] == "boolean"


def test_a_client_that_offers_http_2_as_javas_does_keeps_its_body(client):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    response = client.post("/api/sessions", json={"session_id": "java"}, headers=headers)
    assert response.json() == {"session_id": "java"}
