"""The compiler, the prelude and the launch table."""

TOOLCHAIN = None
