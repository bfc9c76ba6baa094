"""Count a vendor's cards, or say which of CuPy, the driver and the card is lacking."""

import importlib
import os
import re
from importlib import metadata
from typing import Any

from opdock_core import HIP, DeviceUnavailableError
from opdock_kernel.classes import frozen

_OLDEST_CUPY = 14
# cudaError_t and hipError_t agree on these.
_NO_DRIVER, _STUB_DRIVER, _NO_DEVICE = 35, 34, 100
_CUPY_DISTRIBUTION = re.compile(r"(amd-)?cupy(-cuda\w+|-rocm-[\d-]+)?")


@frozen(kw_only=True)
class Vendor:
    """What the shared device must know of a vendor. Each remedy is one or more sentences."""

    #: The name of the device type, such as "cuda".
    device_type: str
    #: The platform that CuPy must be built for, such as "CUDA".
    platform: str
    #: The maker of the cards.
    maker: str
    #: How to install the right build of CuPy.
    cupy_remedy: str
    #: What to do if the driver is missing, too old or broken.
    driver_remedy: str
    #: What to do if the driver sees no card.
    card_remedy: str
    #: Files that show the driver, where the runtime cannot tell no driver from no card.
    driver_files: tuple[str, ...] = ()


def count_cards(vendor: Vendor) -> int:
    cuda = _import_cupy(vendor).cuda
    runtime = cuda.runtime
    try:
        count = int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        raise DeviceUnavailableError(_diagnosis(vendor, runtime, error)) from error
    if count == 0:
        raise DeviceUnavailableError(_no_card(vendor))
    if runtime.is_hip and cuda.get_hipcc_path() is None:
        raise DeviceUnavailableError(
            "CuPy compiles its kernels with hipcc, which is not on PATH. "
            "Add ROCm's folder bin, as in: export PATH=/opt/rocm/bin:$PATH"
        )
    return count


def _installed_builds() -> list[str]:
    names = {(d.name or "").lower().replace("_", "-") for d in metadata.distributions()}
    return sorted(filter(_CUPY_DISTRIBUTION.fullmatch, names))


def _import_cupy(vendor: Vendor) -> Any:
    builds, wants_hip = _installed_builds(), vendor.device_type == HIP
    uninstall = f"Run `pip uninstall {' '.join(builds) or 'cupy'}`. {vendor.cupy_remedy}"
    if len(builds) > 1:
        raise DeviceUnavailableError(
            f"{' and '.join(builds)} are installed together, and they overwrite each other's "
            f"files. {uninstall}"
        )
    other = "CUDA" if wants_hip else "ROCm"
    wrong_build = f"CuPy is built for {other}, not for {vendor.platform}. {uninstall}"
    # The other vendor's build may not even import here, so its name is read first.
    if builds and builds != ["cupy"] and ("cuda" in builds[0]) == wants_hip:
        raise DeviceUnavailableError(wrong_build)
    try:
        module = importlib.import_module("cupy")
        is_hip = module.cuda.runtime.is_hip
    except (ModuleNotFoundError, AttributeError) as error:
        # Removing one of two builds leaves the other's name, and perhaps an empty folder.
        if builds:
            message = f"{builds[0]} is installed, but is not whole ({error}). {uninstall}"
        else:
            message = f"CuPy is not installed. {vendor.cupy_remedy}"
        raise DeviceUnavailableError(message) from error
    except ImportError as error:
        raise DeviceUnavailableError(
            f"CuPy cannot load the {vendor.platform} libraries ({error.__cause__ or error}). "
            f"{vendor.driver_remedy}"
        ) from error
    if is_hip != wants_hip:
        raise DeviceUnavailableError(wrong_build)
    if int(module.__version__.partition(".")[0]) < _OLDEST_CUPY:
        raise DeviceUnavailableError(
            f"CuPy {module.__version__} is older than {_OLDEST_CUPY}. {uninstall}"
        )
    return module


def _diagnosis(vendor: Vendor, runtime: Any, error: Any) -> str:
    if error.status == _NO_DEVICE:
        return _no_card(vendor)
    if error.status not in (_NO_DRIVER, _STUB_DRIVER):
        return f"the {vendor.maker} driver does not start ({error}). {vendor.driver_remedy}"
    if error.status == _NO_DRIVER and runtime.driverGetVersion():
        return f"the {vendor.maker} driver is too old for this CuPy. {vendor.driver_remedy}"
    return _no_driver(vendor)


def _no_driver(vendor: Vendor) -> str:
    return f"there is no {vendor.maker} driver. {vendor.driver_remedy}"


def _no_card(vendor: Vendor) -> str:
    if vendor.driver_files and not any(map(os.path.exists, vendor.driver_files)):
        return _no_driver(vendor)
    return f"the driver sees no {vendor.maker} card. {vendor.card_remedy}"
