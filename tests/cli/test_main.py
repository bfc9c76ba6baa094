import errno
import os

import pytest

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
    monkeypatch.setattr(opdock, "load", lambda model: 1 / 0)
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


def test_wrong_usage_quotes_arguments_as_text(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "model.onnx", "\x1b[2J"])
    assert "unrecognized arguments: \\x1b[2J" in capsys.readouterr().err
