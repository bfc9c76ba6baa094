"""With this folder on its path, a process gets `opdock.ort` when it imports `onnxruntime`."""

import sys

import opdock.ort

del sys.modules[__name__]
opdock.ort.install()
