"""Run a command whose Python processes get `opdock.ort` when they import `onnxruntime`."""

import os
import sys

from opdock.ort._install import pass_on_to_children

_USAGE = (
    "usage: python -m opdock.ort COMMAND [ARGUMENT ...], as in: python -m opdock.ort python app.py"
)


def main(command: list[str]) -> str:
    """Become the command. Return only to say why that cannot be."""
    if not command or command[0].startswith("-"):
        return f"{_USAGE}\n{__doc__}"
    pass_on_to_children()
    try:
        os.execvp(command[0], command)
    except OSError as error:
        return f"Cannot run {command[0]}: {error.strerror}.\n{_USAGE}"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
