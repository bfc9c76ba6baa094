from cli.conftest import command, process

__all__ = ["command", "process"]
