"""No planted secret reaches any file of the state folder. The secrets are made as tests run."""

import ctypes
import json
import os
import signal
import sqlite3
import string
from contextlib import closing
from random import Random

import pytest
from harness import select

_random = Random(3)


def fake(prefix="", size=24, letters=string.ascii_letters + string.digits):
    return prefix + "".join(_random.choices(letters, k=size - 1)) + "7"


def decompress(block):
    zstd = ctypes.CDLL("libzstd.so.1")
    zstd.ZSTD_decompress.restype = ctypes.c_ssize_t
    out = ctypes.create_string_buffer(4 << 20)
    size = zstd.ZSTD_decompress(out, ctypes.c_size_t(len(out)), block, ctypes.c_size_t(len(block)))
    assert size > 0
    return out.raw[:size]


def stored(trail):
    """Every file's bytes, and every block's once decompressed."""
    files = [path.read_bytes() for path in trail.dir.iterdir() if path.is_file()]
    with closing(sqlite3.connect(f"file:{trail.dir}/journal.db?mode=ro", uri=True)) as journal:
        blocks = [decompress(data) for (data,) in journal.execute("SELECT data FROM block")]
    return b"\n".join(files + blocks)


def assert_absent(trail, secrets, present):
    everything = stored(trail)
    assert present.encode() in everything
    assert [secret for secret in secrets if secret[-12:].encode() in everything] == []


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


def test_arguments_labels_and_policy(new_trail):
    trail = new_trail()
    github, header, password, url, label, variable, literal = [fake("ghp_", 36)] + [
        fake() for _ in range(6)
    ]
    own, commit = fake("ACME-", 12, string.digits), fake("", 40, "0123456789abcdef")
    words = [github, "-H", f"Authorization: Bearer {header}", "--password", password]
    words += [f"https://ada:{url}@example.com/", own, literal, commit, b"\xff" + github.encode()]
    policy = {
        "env": {"set": {"DB_PASSWORD": variable, "OTHER": github, "CI": "1"}},
        "record": {"redact": ["ACME-[0-9]{12}", f"{literal[:5]}[.]?{literal[5:]}"]},
    }
    flags = ["--label", f"api_key={label}", "--label", f"note=see {own}", "--label", "team=data"]
    script = 'test "$1" = "$OTHER" && echo "$DB_PASSWORD"'
    task = trail.run("/bin/sh", "-c", script, "sh", *words, policy=policy, flags=flags)

    assert task.stdout == variable + "\n"
    start = task.one(kind="task_start")
    assert task.one(kind="exec")["argv"] == start["argv"]
    assert start["argv"][4:] == [
        "[REDACTED:github-token]",
        "-H",
        "Authorization: Bearer [REDACTED:authorization]",
        "--password",
        "[REDACTED:password]",
        "https://ada:[REDACTED:password]@example.com/",
        "[REDACTED:policy]",
        "[REDACTED:policy]",
        commit,
        "\ufffd[REDACTED:github-token]",
    ]
    assert start["labels"] == {
        "api_key": "[REDACTED:secret]",
        "note": "see [REDACTED:policy]",
        "team": "data",
    }
    assert start["policy"]["env"]["set"] == {
        "DB_PASSWORD": "[REDACTED:password]",
        "OTHER": "[REDACTED:github-token]",
        "CI": "1",
    }
    assert start["policy"]["record"] == {"redact": ["[REDACTED:pattern]"] * 2}
    assert_absent(trail, [github, header, password, url, label, variable, literal, own], commit)


def test_agent_content(trail):
    key, escaped, nested, named = fake("sk-ant-", 40), fake("hf_", 34), fake(), fake()
    spelt = "".join(f"\\u{ord(c):04x}" for c in escaped)
    arguments = {"body": json.dumps({"api_key": nested}), "password": f"a b;{named}", "e": "E"}
    text = lines(
        {"kind": "message", "role": "user", "text": f"use {key}, please"},
        {"kind": "model_call", "model": key, "input": [{"content": f"a\n{key}"}], "output": key},
        {"kind": "tool_call", "tool": "fetch-the-page", "arguments": arguments},
        {"kind": "tool_result", "result": "token=Z " * 110_000},
    ).replace('"E"', f'"{spelt}"')
    task = trail.run("tasktrail", "emit", input=text)

    assert task.one(kind="message")["text"] == "use [REDACTED:anthropic-key], please"
    assert task.one(kind="model_call")["input"] == [{"content": "a\n[REDACTED:anthropic-key]"}]
    assert task.one(kind="tool_call")["arguments"] == {
        "body": '{"api_key": "[REDACTED:secret]"}',
        "password": "[REDACTED:password]",
        "e": "[REDACTED:huggingface-token]",
    }
    result = task.one(kind="tool_result")["result"]
    assert "Z" not in result and result.count("token=") == 110_000 and len(result) < 900 << 10
    assert_absent(trail, [key, escaped, spelt, nested, named], "fetch-the-page")


def test_a_secret_across_the_argument_limit(trail):
    secret = fake("ghp_", 36)
    filler = "." * ((128 << 10) - len("/bin/true") - 2 - 30)
    task = trail.run("/bin/true", filler, secret)

    for event in task.one(kind="task_start"), task.one(kind="exec"):
        assert event["argv"] == ["/bin/true", filler, "[REDACTED:cut]"]
        assert event["truncated"] == {"argv": (128 << 10) + 11}
    assert_absent(trail, [secret[:30]], "[REDACTED:cut]")


def test_a_name_like_a_secret_hides_neither_file_nor_command(trail):
    name = fake("ghp_", 36)
    task = trail.run("sh", "-c", f"TOKEN=x; cp /bin/true /tmp/{name}; /tmp/{name} a")

    assert task.one(kind="task_start")["argv"][2].startswith("TOKEN=[REDACTED:secret]; cp /bin/")
    assert task.select(kind="open", path=f"/tmp/{name}")
    assert task.one(kind="exec", path=f"/tmp/{name}")["argv"][1] == "a"


@pytest.mark.parametrize("same_key", [True, False])
def test_patterns_outlive_the_collector(new_trail, same_key):
    trail, secret, variable = new_trail(), fake(), fake()
    policy = {"record": {"redact": [secret]}, "env": {"set": {"A_TOKEN": variable}}}
    script = 'echo up; read word; /bin/true "$word" plain'
    task, run = trail.start("sh", "-c", script, policy=policy)
    with run:
        assert run.stdout.readline() == "up\n"
        assert_absent(trail, [secret, variable], task)
        collector = trail.status()["pid"]
        if not same_key:
            (trail.dir / "host.key").unlink()
            (trail.dir / "host.pub").unlink()
        os.kill(collector, signal.SIGKILL)
        run.communicate(secret + "\n")

    assert run.returncode == 0
    last = select(trail.events(task), kind="exec")[-1]
    kept = ["/bin/true", "[REDACTED:policy]", "plain"]
    assert last["argv"] == (kept if same_key else ["[REDACTED:unscanned]"] * 3)
    assert_absent(trail, [secret, variable], "/bin/true" if same_key else "are withheld")


@pytest.mark.parametrize("pattern, cause", [("a(", "bad pattern"), ("a?", "the empty string")])
def test_a_bad_pattern_starts_nothing(new_trail, place, pattern, cause):
    trail, file = new_trail(), place / "policy.yaml"
    file.write_text(f"record:\n  redact:\n    - ok\n    - '{pattern}'\n")
    checked = trail.cli("policy", "check", file, check=False)
    ran = trail.cli("run", "--policy", file, "--", "true", check=False)

    assert (checked.returncode, ran.returncode) == (1, 125)
    for done in checked, ran:
        assert f"{file}:4: record.redact: " in done.stderr and cause in done.stderr
    assert not (trail.dir / "journal.db").exists()


def test_show_gives_the_section_back(trail, place):
    record = {"redact": ['a"\\d+', "é"], "when_full": "drop"}
    (place / "a.json").write_text(json.dumps({"record": {**record, "content": "full"}}))
    (place / "b.yaml").write_text(trail.cli("policy", "show", place / "a.json").stdout)

    assert trail.json("policy", "show", place / "b.yaml")[0]["record"] == record
