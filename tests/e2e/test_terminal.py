"""`run` on a real terminal."""

import signal
import subprocess
import termios

import pytest
from attempts import has
from harness import PYTHON
from terminal import Terminal


@pytest.fixture
def on_terminal(trail):
    def start(*command, **options):
        task, words = trail.run_words(command, {"env": {"set": {"PS1": "prompt> "}}})
        terminal = Terminal(trail.argv(*words), **options)
        terminal.task = task
        return terminal

    return start


@pytest.mark.kernel
def test_an_interactive_shell_has_job_control_and_a_size(trail, on_terminal):
    with on_terminal("bash", "--norc", size=(31, 101)) as terminal:
        assert "job control" not in terminal.expect("prompt> ")
        terminal.type("echo $TERM $(tty) $(stty size </dev/tty) >/dev/stdout\r")
        terminal.expect("dumb /dev/pts/0 31 101\r\n")
        terminal.type("sh -c 'echo sleep$0; exec sleep 600' ing\r")
        terminal.expect("sleeping")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("sh -c 'echo sleep$0; exec sleep 600' ing\r")
        terminal.expect("sleeping")
        terminal.type("\x03")
        terminal.expect("prompt> ")
        terminal.type("echo code $?; kill -9 %1; wait; exec sh -c 'exit 7'\r")
        terminal.expect("code 130")
        assert terminal.finish()[0] == 7
        assert terminal.modes() == terminal.first_modes
    assert trail.events(terminal.task, "--denied") == []


def test_ctrl_c_ends_the_command(trail, on_terminal):
    with on_terminal("sh", "-c", "echo ready; exec sleep 600") as terminal:
        terminal.expect("ready")
        terminal.type("\x03")
        assert terminal.finish()[0] == 130
        assert terminal.modes() == terminal.first_modes
    has(trail.end(terminal.task), kind="task_end", signal=signal.SIGINT)


def test_ctrl_c_works_where_the_output_is_a_pipe(on_terminal):
    with on_terminal("sh", "-c", "echo ready; exec sleep 600", stdout=subprocess.PIPE) as terminal:
        assert terminal.process.stdout.readline() == b"ready\n"
        terminal.type("\x03")
        assert terminal.finish()[0] == 130


def test_ctrl_d_ends_the_input(on_terminal):
    with on_terminal("sh", "-c", "echo ready; wc -c") as terminal:
        terminal.expect("ready\r\n")
        terminal.type("four\r\x04")
        assert terminal.finish() == (0, b"four\r\n5\r\n")


def test_a_new_window_size_reaches_the_task(on_terminal):
    script = "trap 'stty size; exit' WINCH; echo ready; sleep 600 & wait"
    with on_terminal("sh", "-c", script) as terminal:
        terminal.expect("ready\r\n")
        termios.tcsetwinsize(terminal.master, (50, 132))
        assert terminal.finish()[1] == b"50 132\r\n"


@pytest.mark.parametrize(("ending", "code"), [("exit 0", 0), ("kill -9 $$", 137)])
def test_the_modes_are_restored_whatever_the_task_set(on_terminal, ending, code):
    with on_terminal("sh", "-c", f"stty raw -echo; echo ready; head -c1; {ending}") as terminal:
        terminal.expect("ready")
        assert terminal.modes() != terminal.first_modes
        terminal.type("x")
        assert terminal.finish()[0] == code
        assert terminal.modes() == terminal.first_modes


def test_all_output_arrives_before_the_end(on_terminal):
    with on_terminal("seq", "50000") as terminal:
        assert terminal.finish() == (0, b"".join(b"%d\r\n" % (n + 1) for n in range(50000)))


def test_piped_input_with_output_on_the_terminal(on_terminal):
    script = "test -t 0 || echo piped; test -t 1 && cat"
    with on_terminal("sh", "-c", script, stdin=subprocess.PIPE) as terminal:
        terminal.process.stdin.write(b"data\n")
        terminal.process.stdin.close()
        assert terminal.finish() == (0, b"piped\r\ndata\r\n")


def test_a_missing_command_is_reported_on_the_terminal(on_terminal):
    with on_terminal("no-such-program") as terminal:
        code, said = terminal.finish()
        assert code == 127
        assert said.startswith(b"tasktrail: cannot run no-such-program") and said.endswith(b")\r\n")


@pytest.mark.parametrize("command", ["exec sleep 600", "exec yes"])
def test_closing_the_terminal_ends_the_task(trail, on_terminal, command):
    with on_terminal("sh", "-c", f"echo ready; {command}") as terminal:
        terminal.expect("ready")
        terminal.hang_up()
        assert terminal.process.wait() == 128 + signal.SIGHUP
    has(trail.end(terminal.task), signal=signal.SIGHUP)


@pytest.mark.kernel
def test_a_task_cannot_type_into_a_terminal(on_terminal):
    program = (
        "import ctypes, os, termios\n"
        "libc = ctypes.CDLL(None, use_errno=True)\n"
        "for request in termios.TIOCSTI, termios.TIOCSTI | 1 << 32, termios.TIOCLINUX:\n"
        "    result = libc.syscall(16, 0, ctypes.c_ulong(request), b'#')\n"
        "    print(result, ctypes.get_errno(), end=';')\n"
        "print(sorted(os.listdir('/dev/pts')))\n"
    )
    with on_terminal(PYTHON, "-I", "-S", "-c", program) as terminal:
        assert terminal.finish() == (0, b"-1 1;-1 1;-1 1;['0', 'ptmx']\r\n")
    with Terminal([PYTHON, "-I", "-S", "-c", program]) as terminal:
        assert b"#" in terminal.finish()[1]
