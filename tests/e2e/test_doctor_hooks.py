"""What `doctor` says of hooks.d, in a mount namespace whose /etc and /usr/share are the test's."""

import json
import subprocess
from pathlib import Path

from harness import TASKTRAIL

SHIPPED = Path(__file__).parents[2] / "examples/oci-hook/tasktrail.json"
FILE = "containers/oci/hooks.d/tasktrail.json"
SCRIPT = 'mount --bind "$0/etc" /etc && mount --bind "$0/share" /usr/share && exec "$@"'


def test_doctor_finds_hooks_and_their_faults(trail, place):
    def doctor(*words):
        argv = ["unshare", "--mount", "--propagation", "private", "sh", "-c", SCRIPT, place]
        argv += [TASKTRAIL, "--dir", trail.dir, "doctor", *words]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout

    def found():
        facts = json.loads(doctor("--format", "json"))
        return facts["oci_hooks"], "\n".join(facts["oci_hook_problems"])

    def install(top, path):
        settings = json.loads(SHIPPED.read_text())
        settings["hook"]["path"] = str(path)
        (place / top / FILE).write_text(json.dumps(settings))

    trail.run("true")
    for top in ("etc", "share"):
        (place / top / FILE).parent.mkdir(parents=True)
        (place / top / FILE).with_name("other.json").write_text('{"hook": {"path": "/gone"}}')
    assert found() == ([], "") and "none that works" in doctor()
    install("share", TASKTRAIL)
    assert found() == ([f"/usr/share/{FILE}"], "")
    install("etc", place / "gone")
    hooks, problems = found()
    assert not hooks and f"{place}/gone does not exist" in problems and "replaces it" in problems
    (place / "etc" / FILE).write_text("{")
    assert f"/etc/{FILE}:1: " in found()[1]
    install("etc", TASKTRAIL)
    assert found()[0] == [f"/etc/{FILE}"]
