"""The cache on disk. It is disposable: whatever goes wrong with it costs only time."""

import time

#: The package imports this at once. A fork inherits it, with the code that was read by then.
IMPORTED_AT = time.time_ns()
