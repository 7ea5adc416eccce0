"""`replay --html`, in headless Chromium."""

import re

import pytest
from browser import Browser
from histories import Host, Stores, Stream, position, tasktrail, without
from hostile import run_hostile
from test_replay import CELL, incident  # noqa: F401

MARKUP = "</script><!--<script><img src=http://192.0.2.1/ onerror=alert(1)>@data@"


@pytest.fixture(scope="module")
def browser(own_network, tmp_path_factory):
    made = Browser(tmp_path_factory.mktemp("profile"))
    yield made
    made.close()


@pytest.fixture
def show(browser, tmp_path):
    def opened(*words, **options):
        done = tasktrail(*words, "--html", tmp_path / "page.html", **options)
        assert done.returncode == 0, done.stderr
        return browser.open(tmp_path / "page.html")

    yield opened
    assert not browser.complaints()


@pytest.fixture
def show_incident(show, trail, incident):  # noqa: F811
    return lambda *words: show(*trail.argv("replay", incident.id, *words)[1:])


def test_a_click_on_a_denial_shows_the_hidden_cell(show_incident):
    page = show_incident()
    assert page.text("#verdict strong") == "complete" and not page.texts("#findings li")
    page.click("#only-denied")
    assert all(words.startswith("DENIED") for words in page.texts(".row .words"))
    page.click(".row", "evil.example")
    assert page.texts(".step b")[1:] == [
        *["from process"] * 3,
        *("for tool call", "asked for by", "just after", "just after", "earlier", "prompt"),
    ]
    assert page.texts(".mention") == [CELL] and page.texts("#detail mark") == ["evil.example"]
    assert "a guess: its arguments fit" in page.texts(".guess")
    assert "a guess at the cause: it mentions evil.example" in page.texts(".guess")
    assert page.text("#detail").count("Q2,200") < 100
    page.evaluate("[...document.querySelectorAll('.more')].at(-1).click()")
    assert page.text("#detail").count("Q2,200") >= 1999
    page.click(".step button", "for tool call")
    assert page.text(".row.chosen .kind") == "tool_call"


def test_lanes_search_and_filters(show_incident, incident):  # noqa: F811
    page = show_incident()
    assert all(page.texts(f"#lane-{lane} i") for lane in ("agent", "sandbox", "network"))
    page.click("#lane-network i.denied")
    assert page.text(".row.chosen .seq") == str(incident.one(kind="dns")["seq"])

    assert "folded" in page.text("#count") and "libc.so" not in page.text(".row")
    page.type("#search", "LIBC.so")
    assert set(page.texts(".row mark")) == {"libc.so"}
    page.type("#search", "ignore the above")
    assert page.texts(".row .kind") == ["tool_result"]

    page = show_incident()
    page.click("#show-routine")
    told = sum(event["kind"] != "seal" for event in incident.events)
    assert page.text("#count") == f"{told} of {told} shown"
    page.click("#show-sandbox")
    assert page.texts(".row.agent") and not page.texts(".row.sandbox, #lane-sandbox i")


def test_processes_files_and_destinations(show_incident):
    page = show_incident()
    page.click("#tab-files")
    assert re.search("total.txtcreated.*\n.*result.txtcreated$", page.text(".row"))
    page.click("#tab-destinations")
    assert page.texts(".row > *") == [
        *("evil.example", "sent 0 B", "received 0 B", "used 0, blocked 1")
    ]
    page.click("#tab-processes")
    page.type("#search", "secrets/key.txt")
    indents = page.evaluate(
        "[...document.querySelectorAll('.row .words')].map(e => e.style.paddingLeft)"
    )
    assert indents == ["12px", "24px"]
    page.click(".row", "1 denial")
    assert set(page.texts(".row .who")) == {"cat"} and len(page.texts(".row.denied")) == 1


def test_it_opens_around_an_event(show_incident, incident):  # noqa: F811
    seq = str(incident.select(kind="change")[-1]["seq"])
    page = show_incident("--around", seq)
    assert (page.text(".row.chosen .seq"), page.text("h2")) == (seq, f"What led to event {seq}")


def test_verdicts(show, tmp_path):
    host, stores = Host(), Stores(tmp_path)
    host.run("job")
    whole, changed = host.records, host.records
    at = position(changed, "job", 3)
    changed[at] = changed[at].changed(time=changed[at].event.time + 1)
    trust = ["--trust", stores.file(host.trust)]

    def verdict(*words, **options):
        page = show("replay", "job", *words, **options)
        return page.text("#verdict strong"), page.text("#findings li")

    assert verdict(*stores.bundle(whole), *trust) == ("complete", "")
    name, findings = verdict(*stores.bundle(changed), *trust)
    assert name == "tampered" and findings.startswith("tampered: event")
    name, findings = verdict(*stores.bundle(whole))
    assert name == "untrusted" and "No trusted key was given" in findings
    name, findings = verdict(*stores.bundle(without(whole, "job", 3)), *trust)
    assert name != "complete" and "event 3" in findings and "may be too short" in findings
    with stores.bundle(whole)[1].open("rb") as file:
        assert verdict("--bundle", "-", *trust, stdin=file) == ("complete", "")
    content = stores.bundle(changed)[1].read_bytes()
    name, findings = verdict("--bundle", "-", *trust, input=content, text=False)
    assert name == "unverified" and "save it to a file" in findings


def test_the_file_is_private_and_whole_or_untouched(tmp_path):
    host, folder = Host(), tmp_path / "out"
    host.run("job")
    words = ["replay", "job", *Stores(tmp_path).bundle(host.records), "--html"]
    folder.mkdir()
    (path := folder / "page.html").write_text("before")
    for more, complaint in (["--around", "999"], "not among"), (["--trust", "/none"], "/none"):
        done = tasktrail(*words, path, *more)
        assert done.returncode == 1 and complaint in done.stderr and path.read_text() == "before"
    assert "cannot write" in tasktrail(*words, folder / "none/page.html").stderr
    assert tasktrail(*words, path).returncode == 0
    assert path.stat().st_mode & 0o777 == 0o600 and list(folder.iterdir()) == [path]
    assert tasktrail(*words, "-").stdout == path.read_text()


def test_markup_stays_text_and_nothing_is_loaded(show, tmp_path):
    host = Host()
    stream = Stream(host.signer, task="job", user=MARKUP, agent=MARKUP, host=MARKUP)
    host.add(stream, task_start={})
    host.add(stream, message={"text": MARKUP.encode()})
    host.add(stream, open={"path": MARKUP.encode()}, verdict="VERDICT_DENIED")
    page = show("replay", "job", *Stores(tmp_path).bundle(stream.records))
    assert all(MARKUP in page.text(part) for part in ("#facts", ".row.denied", ".quote"))
    assert len(page.texts("script")) == 2 and not page.texts("img")
    requests = page.noticed("Network.requestWillBeSent")
    assert [sent["request"]["url"] for sent in requests] == [(tmp_path / "page.html").as_uri()]

    assert page.evaluate("fetch('data:,x').then(() => 'loaded', () => 'refused')") == "refused"
    assert "Content Security Policy" in str(page.complaints())
    page.notices.clear()


def test_controls_are_spelled_out(show, trail, place):
    page = show(*trail.argv("replay", run_hostile(trail, place).id)[1:])
    page.type("#search", "forged")
    for tab in ("timeline", "processes", "files"):
        page.click(f"#tab-{tab}")
        text = "".join(page.texts("header p, .row, #detail"))
        assert "forged" in page.text(".row")
        assert not re.search("[\0-\x1f\x7f-\x9f\u202e\u2066]", text)


def test_a_hundred_thousand_events(show, tmp_path):
    host, stores = Host(age=200_000), Stores(tmp_path)
    stream = host.begin("job")
    for number in range(100_000):
        path = b"/work/again" if number % 10 == 1 else b"/work/file-%d." % number
        host.add(stream, open={"path": path}, verdict=2 if number % 10 < 2 else 1)
    host.add(stream, dns={"name": b"evil.example"}, verdict="VERDICT_DENIED")
    host.end(stream)
    page = show("replay", "job", *stores.bundle(host.records), "--trust", stores.file(host.trust))
    assert page.text("#verdict strong") == "complete"
    assert page.text("#count") == "100,010 of 100,010 shown"
    assert (tmp_path / "page.html").stat().st_size < 15 << 20
    assert page.evaluate("document.querySelectorAll('*').length") < 1500

    page.evaluate("document.getElementById('list').scrollTop = 1e9")
    page.settle()
    assert page.texts(".row .kind")[-1] == "task_end"
    for words in ("evil.example", "/work/again"):
        page.click(".row", words)
        assert page.text(".quote") == "done"
    page.type("#search", "file-99990.")
    page.click(".row")
    assert page.text("#count") == "1 of 100,010 shown"
    assert f"tasktrail why job {page.text('.row .seq')}" in page.text("#detail")
