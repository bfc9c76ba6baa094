"""The files that a run reads and writes. Nothing is pickled or unpickled."""
