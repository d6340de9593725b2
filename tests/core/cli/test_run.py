import json

from tests.support.command_line import WEATHER, regnexe, succeeded
from tests.support.model_server import ModelServer, call, fail


def run(script, *options):
    with ModelServer(script) as server:
        return regnexe("run", "Help me travel.", *WEATHER, *options, env=server.env), server.requests


def test_the_answer_goes_to_stdout_and_nested_calls_to_stderr():
    script = [call("weather.travel_advisor", task="Oslo?"), call("weather.get_weather", city="Oslo"), "Go.", "Walk."]
    process, _ = run(script)
    assert succeeded(process) == "Walk.\n"
    assert process.stderr.splitlines()[1:] == [
        '-> weather.travel_advisor {"task": "Oslo?"}',
        '  [weather.travel_advisor] -> weather.get_weather {"city": "Oslo"}',
        "  [weather.travel_advisor] <- weather.get_weather: Sunny in Oslo",
        "<- weather.travel_advisor: Go.",
    ]


def test_json_gives_the_whole_result_and_quiet_hides_the_calls():
    process, _ = run([call("weather.get_weather", city="Oslo"), "Sunny."], "--json", "--session", "s1", "-q")
    result = json.loads(succeeded(process))
    assert (result["status"], result["final_text"], result["session_id"]) == ("completed", "Sunny.", "s1")
    assert result["usage"]["input_tokens"] == 20
    assert process.stderr == "session: s1\n"


def test_the_model_flag_beats_the_variable():
    _, requests = run(["Hi."], "-m", "openai:other", "--store", "memory")
    assert [request["model"] for request in requests] == ["other"]


def test_a_failed_run_exits_1_with_the_vendors_words():
    process, _ = run([fail(400, "No such model here.")])
    assert (process.returncode, process.stdout) == (1, "")
    assert "No such model here." in process.stderr
    assert "Traceback" not in process.stderr


def test_a_run_that_waits_for_approval_exits_3_and_names_the_call():
    process, _ = run([call("weather.book", city="Oslo")], "--json")
    assert process.returncode == 3
    [approval] = json.loads(process.stdout)["pending"]
    assert (approval["capability_id"], approval["arguments"]) == ("weather.book", {"city": "Oslo"})
    assert "waits for approval of weather.book" in process.stderr
