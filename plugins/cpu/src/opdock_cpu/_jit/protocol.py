"""What Python and the generated code that runs a table agree on."""

CANCELLED = -1
#: The status with which a run goes back to Python, where signals are handled, to be started again.
PAUSED = 1
#: A step of one task that returns `JUMP - n` is followed by step n.
JUMP = -2
#: Positions in a team's array of 64-bit words. Those that change often have cache lines apart.
KERNEL, ARGUMENTS, BASES, CANCEL, SIZE, YIELD, STATUS, DONE, ACTIVE, RANGES = (
    *range(7),
    *(16, 32, 48),
)
RANGE_WORDS = 16
