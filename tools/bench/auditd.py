"""auditd as a peer. The kernel has one audit system, so this runs only where nobody uses it."""

import contextlib
from collections.abc import Iterator

from tools.bench.contenders import Unavailable
from tools.bench.host import comes_true, uid_of
from tools.bench.peers import CALLS, Daemon, attempt, installed
from tools.scratch import output_of

# No rotation, plugins or action on the machine. RAW is auditd at its best: ENRICHED looks a user
# without an account up again for every field.
SETTINGS = """\
log_file = {folder}/log
log_format = RAW
flush = INCREMENTAL_ASYNC
freq = 50
max_log_file_action = IGNORE
space_left = 75
space_left_action = IGNORE
admin_space_left = 50
admin_space_left_action = SUSPEND
disk_full_action = SUSPEND
disk_error_action = SUSPEND
plugin_dir = {folder}/plugins
"""


def audit_status(auditctl: str) -> dict[str, str]:
    return dict(line.split()[:2] for line in attempt([auditctl, "-s"]).splitlines())


def remove_rule(auditctl: str, rule: list[str]) -> None:
    if rule[-1] in output_of([auditctl, "-l"]):
        output_of([auditctl, "-d", *rule])


class Auditd(Daemon):
    name = "auditd"
    before_path = r' item=0 name="'

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        auditctl = installed("auditctl")
        before = audit_status(auditctl)
        if before["pid"] != "0" or attempt([auditctl, "-l"]).strip() != "No rules":
            raise Unavailable("this machine has an audit daemon or audit rules of its own")
        if before["enabled"] == "2":
            raise Unavailable("this machine's audit settings are locked")
        (self.folder / "plugins").mkdir(exist_ok=True)
        (self.folder / "auditd.conf").write_text(SETTINGS.format(folder=self.folder))
        rule = ["always,exit", "-F", "arch=b64", "-S", CALLS, "-F", f"uid={uid_of(self.host)}"]
        daemon = [installed("auditd"), "-n", "-s", "nochange", "-c", str(self.folder)]

        with self.running(daemon), contextlib.ExitStack() as undo:
            if not comes_true(lambda: audit_status(auditctl)["pid"] == str(self.process.pid), 10):
                raise self.give_up("did not start")
            # Each undoing comes first: Ctrl-C can fall between a change and the next line.
            undo.callback(output_of, [auditctl, "-e", before["enabled"]])
            attempt([auditctl, "-e", "1"])
            undo.callback(remove_rule, auditctl, rule)
            attempt([auditctl, "-a", *rule])
            self.catch_up()
            yield
