"""Makes a virtual environment for the tests at one end of the versions that are supported.

    python tools/make_environment.py newest FOLDER   the newest Python on which the packages install
    python tools/make_environment.py lowest FOLDER   the lowest versions that pyproject.toml allows

Pythons come from conda-forge if micromamba is installed, from the PATH, and from pyenv.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# The extras for users that the quick tests exercise.
EXTRAS = ("onnx", "viz")

Version = tuple[int, ...]


def floor(requirement: str) -> str:
    if found := re.search(r">=\s*([\d.]+)", requirement):
        return found[1]
    raise SystemExit(f"pyproject.toml gives no lowest version in {requirement!r}")


def lowest_pins() -> list[str]:
    extras = [each for name in EXTRAS for each in PROJECT["optional-dependencies"][name]]
    requirements = [*PROJECT["dependencies"], *extras]
    return [re.split(r"[<>!=]", each)[0] + "==" + floor(each) for each in requirements]


def version_of(python: Path) -> Version:
    """Empty if it does not run, as a pyenv shim may not, or is not a final release."""
    code = "import sys; v = sys.version_info; print(*v[:2] * (v.releaselevel == 'final'))"
    done = subprocess.run([python, "-c", code], capture_output=True, text=True)
    return tuple(map(int, done.stdout.split()))


def installed_pythons() -> dict[Version, Path]:
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    folders = [*map(Path, os.get_exec_path()), *pyenv.glob("versions/*/bin")]
    found = [path for folder in folders for path in folder.glob("python3.[0-9][0-9]")]
    return {version_of(python): python for python in [*found, Path(sys.executable)]}


def from_conda_forge(wanted: str, folder: Path) -> Path | None:
    if not shutil.which("micromamba"):
        return None
    prefix = Path(f"{folder}-python").absolute()
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ["--override-channels", "--channel", "conda-forge"]
    command = [
        "micromamba",
        "create",
        "--yes",
        "--quiet",
        "--prefix",
        str(prefix),
        *channel,
        wanted,
    ]
    return prefix / "bin/python" if subprocess.run(command).returncode == 0 else None


def newest_first(lowest: Version, folder: Path) -> Iterator[Path]:
    installed = installed_pythons()
    wanted = "python"
    while (python := from_conda_forge(wanted, folder)) and version_of(python) > max(installed):
        wanted = "python<{}.{}".format(*version_of(python))
        yield python
    yield from (installed[each] for each in sorted(installed, reverse=True) if each >= lowest)


def exactly(version: Version, folder: Path) -> list[Path]:
    wanted = "python={}.{}".format(*version)
    python = installed_pythons().get(version) or from_conda_forge(wanted, folder)
    return [python] if python else []


def installs(python: Path, folder: Path, pins: list[str]) -> bool:
    print("Installing on Python {}.{}".format(*version_of(python)), *pins, flush=True)
    # A Python is too new until its wheels exist. The tests import little, so compile nothing now.
    options = [
        "--quiet",
        "--only-binary",
        ":all:",
        "--no-compile",
        "--editable",
        f"{CHECKOUT}[test]",
    ]
    commands = [
        [str(python), "-m", "venv", "--clear", str(folder)],
        [str(folder / "bin/python"), "-m", "pip", "install", *options, *pins],
    ]
    return all(subprocess.run(command).returncode == 0 for command in commands)


def main(end: str, folder: Path) -> None:
    lowest = tuple(map(int, floor(PROJECT["requires-python"]).split(".")))
    if end == "newest":
        is_made = any(installs(python, folder, []) for python in newest_first(lowest, folder))
    else:
        is_made = any(installs(python, folder, lowest_pins()) for python in exactly(lowest, folder))
    if not is_made:
        raise SystemExit(f"found no Python on which the {end} versions install")


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("newest", "lowest"):
        raise SystemExit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]))
