"""Write a new plugin, ready to install: an operator or a device."""

import argparse
import keyword
import re
import string
import sys
from importlib import metadata, resources
from pathlib import Path

from opdock import CPU, CUDA, HIP, ArgumentError
from opdock._cli.printing import print_json

#: Each file to write, and its template. "$kind" is "op" or "device".
_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "$kind-README.md",
    "src/$module/__init__.py": "$kind-plugin.py",
    "tests/test_$module.py": "$kind-test.py",
}
_DESCRIPTIONS = {"op": "An operator for opdock", "device": "A device for opdock"}
# Names of devices and engines that exist, and those that the templates' own code needs.
_TAKEN = {CPU, CUDA, HIP, "default", "jit", "graph", "cupy", "cudnn", "miopen", "pytest", "tests"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=list(_DESCRIPTIONS), help="what the plugin adds")
    parser.add_argument("name", help="of the folder, the package, and the domain or device type")


def execute(arguments: argparse.Namespace) -> int:
    name, folder = arguments.name, Path(arguments.name)
    module = _module_name(name)
    words = {"kind": arguments.kind, "name": name, "module": module, "engine": module.upper()}
    words["description"] = _DESCRIPTIONS[arguments.kind]

    def filled(text: str) -> str:
        return string.Template(text).substitute(words)

    templates = resources.files("opdock._cli") / "templates"
    texts = {
        folder / filled(path): filled((templates / f"{filled(source)}.in").read_text("utf-8"))
        for path, source in _FILES.items()
    }
    try:
        folder.mkdir()
    except FileExistsError:
        raise ArgumentError(
            f"{name} exists already. Move it away, or choose another name."
        ) from None
    except OSError as error:
        raise ArgumentError(f"The folder {name} cannot be made here: {error.strerror}.") from None
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    if arguments.json:
        print_json({"name": name, "files": [path.as_posix() for path in texts]})
    else:
        print("Wrote", *texts, sep="\n  ")
        print("Next", f"pip install -e ./{name}", f"opdock check {name}", sep="\n  ")
    return 0


def _module_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise ArgumentError(
            f"{name!r} cannot name a plugin. Use lower-case letters and digits, a letter first, "
            "with single - or _ between words, as in acme or acme-ops."
        )
    module = name.replace("-", "_")
    if keyword.iskeyword(module) or module in sys.stdlib_module_names:
        owner = "Python"
    elif module in _TAKEN or module.partition("_")[0] == "opdock":
        owner = "opdock"
    elif others := _installed_under(name, module):
        owner = f"the installed package {others[0]}"
    else:
        return module
    raise ArgumentError(f"The name {name} is taken by {owner}. Choose another, such as my-{name}.")


def _installed_under(name: str, module: str) -> list[str]:
    """Return the packages that this one would replace or hide. A plugin may be written anew."""
    names = [name, *metadata.packages_distributions().get(module, ())]
    found = (each for one in names for each in metadata.distributions(name=one))
    return [each.name for each in found if not each.entry_points.select(group="opdock")]
