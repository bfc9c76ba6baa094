"""The conformance kit, which `opdock check` runs, for use in a plugin's own tests."""

from opdock.testing._check import assert_conforms, check
from opdock.testing._report import Report

__all__ = ["Report", "assert_conforms", "check"]
