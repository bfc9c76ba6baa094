"""A public name can never be taken back, so adding one must be a decision."""

import opdock_gpu


def test_the_public_names():
    assert opdock_gpu.__all__ == ["Vendor", "register_array_kernels", "register_device"]
