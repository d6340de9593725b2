"""A server without the SDK, which can break the protocol. As a program it speaks stdio, and starts in an instant."""

import json
import os
import sys
import time

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("pid", "give", "write", "hang", "flood", "env")]


def result_of(message, tools=TOOLS):
    """Return the result of a request, or None if the method is unknown."""
    params = message.get("params", {})
    match message["method"], params.get("name"):
        case "initialize", _:
            about = {"name": "rough", "version": "1"}
            return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
        case "tools/list", _:
            return {"tools": tools}
        case "tools/call", "give" | "typed":
            return params["arguments"]["result"]
        case "tools/call", "env":
            return {"content": [], "structuredContent": dict(os.environ)}
        case "tools/call", _:
            return {"content": [], "structuredContent": {"result": os.getpid()}}
    return None


def answer_to(message, tools=TOOLS):
    result = result_of(message, tools)
    body = {"error": {"code": -32601, "message": "Unknown method"}} if result is None else {"result": result}
    return {"jsonrpc": "2.0", "id": message["id"], **body}


if __name__ == "__main__":
    tools = TOOLS + json.loads(os.environ.get("MORE_TOOLS", "[]"))
    for message in map(json.loads, sys.stdin):
        name = message.get("params", {}).get("name")
        if name == "hang":
            time.sleep(120)
        elif name == "flood":
            for _ in range(100):
                print("x" * 2**20, end="", flush=True)
        elif name == "write":
            print(message["params"]["arguments"]["line"], flush=True)
        elif "id" in message:
            print(json.dumps(answer_to(message, tools)), flush=True)
