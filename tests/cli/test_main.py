import errno
import os
import shutil
import signal
import subprocess
import sysconfig

import pytest

import _opdock_command
import opdock
from opdock._cli import main


def test_version(process):
    assert process("--version").stdout == f"opdock {opdock.__version__}\n"


def test_no_command_is_a_usage_error(process):
    done = process()
    assert done.returncode == 2
    assert "ops,doctor,run" in done.stderr


@pytest.mark.parametrize("arguments", [["ops", "--json"], ["ops", "Relu"]])
def test_a_closed_pipe_is_quiet(process, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = process(*arguments, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_an_unforeseen_error_is_one_message_unless_a_traceback_is_asked_for(monkeypatch, capsys):
    monkeypatch.setattr(opdock, "Session", lambda *given, **options: 1 / 0)
    assert main(["run", "model.onnx"]) == 1
    assert capsys.readouterr().err.startswith("opdock: ZeroDivisionError")
    with pytest.raises(ZeroDivisionError):
        main(["run", "model.onnx", "--traceback"])


@pytest.mark.slow
def test_help_into_a_closed_pipe_is_quiet(process):
    reader, writer = os.pipe()
    os.close(reader)
    done = process("run", "--help", stdout=writer, PYTHONUNBUFFERED="")
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.slow
def test_a_full_standard_output_gets_one_message(process):
    with open("/dev/full", "w") as full:
        done = process("new", "op", "widget", stdout=full, PYTHONUNBUFFERED="")
    message = "opdock: Cannot write the output: No space left on device.\n"
    assert (done.returncode, done.stderr) == (1, message)


@pytest.mark.parametrize(
    "arguments",
    ["ops", "doctor", "run m", "prune m -o n", "inspect m", "bench m", "new op a", "check a"],
)
@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (MemoryError, 1, "Out of memory."),
        (RecursionError, 1, "nested too deeply"),
        (PermissionError(errno.EACCES, "Permission denied", "a\nb"), 1, "'a\\nb': Permission"),
        (KeyboardInterrupt, 130, "Interrupted."),
    ],
)
def test_every_command_ends_a_fault_with_one_line(
    monkeypatch, capsys, arguments, error, status, message
):
    def fail(arguments):
        raise error

    monkeypatch.setattr(f"opdock._cli.{arguments.split()[0]}.execute", fail)
    assert main(arguments.split()) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("opdock: ")
    assert message in line


INTERRUPTED_IMPORT = """
import signal
try:
    signal.raise_signal(signal.SIGINT)
finally:
    raise ImportError("as from an extension module")
"""


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ('"$0" ops', 130, "opdock: Interrupted.\n"),
        ('"$0" ops 2>&-', 130, ""),
        ('"$0" ops --traceback 2>&1 | grep -x KeyboardInterrupt >&2', 0, "KeyboardInterrupt\n"),
        ('trap "" INT; "$0" ops 2>&1 | grep -c Interrupt >&2', 1, "0\n"),
    ],
    ids=["plain", "no standard error", "traceback", "ignored"],
)
def test_ctrl_c_while_the_command_imports_is_as_at_any_other_time(tmp_path, line, status, message):
    (tmp_path / "numpy.py").write_text(INTERRUPTED_IMPORT)
    done = subprocess.run(
        ["sh", "-c", line, shutil.which("opdock", path=sysconfig.get_path("scripts"))],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (status, message)


def test_once_it_has_imported_the_command_gets_ctrl_c_as_an_exception(monkeypatch):
    monkeypatch.setattr("opdock._cli.main", lambda: signal.getsignal(signal.SIGINT))
    assert _opdock_command.main() is signal.default_int_handler


def test_wrong_usage_quotes_arguments_as_text(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "model.onnx", "\x1b[2J"])
    assert "unrecognized arguments: \\x1b[2J" in capsys.readouterr().err
