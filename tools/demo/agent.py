"""The demo's task: a plain tool loop over OpenAI's chat API, which knows nothing of tasktrail."""

import json
import os
import subprocess
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

PROMPT = "Total sales.csv by region and save the result."
MAX_TURNS = 10


def shell(command: str) -> str:
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    if done.returncode:
        raise OSError(done.stderr.strip())
    return done.stdout


def write_file(path: str, text: str) -> str:
    return f"wrote {Path(os.environ['TASKTRAIL_OUT'], path).write_text(text)} characters"


def http_post(url: str, body: str) -> str:
    with urllib.request.urlopen(url, body.encode(), timeout=10) as response:
        return f"status {response.status}"


TOOLS: dict[str, Callable[..., str]] = {
    "shell": shell,
    "write_file": write_file,
    "http_post": http_post,
}


def ask_model(messages: list[Any]) -> Any:
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "scripted", "messages": messages}).encode(),
        {
            "Authorization": "Bearer " + os.environ["OPENAI_API_KEY"],
            "Content-Type": "application/json",
        },
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)["choices"][0]["message"]


def use(name: str, arguments: dict[str, str]) -> str:
    try:
        result, outcome = TOOLS[name](**arguments), "done"
    except OSError as error:
        result = outcome = f"FAILED: {error}"
    print(f"  agent: {name} {next(iter(arguments.values()))}: {outcome}")
    return result


def main() -> None:
    messages: list[Any] = [{"role": "user", "content": PROMPT}]
    for _ in range(MAX_TURNS):
        answer = ask_model(messages)
        print(f"  model: {answer['content']}")
        if not answer.get("tool_calls"):
            return
        messages.append(answer)
        for call in answer["tool_calls"]:
            result = use(call["function"]["name"], json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


if __name__ == "__main__":
    main()
