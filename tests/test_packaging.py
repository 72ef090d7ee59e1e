"""The package installs, and works outside the checkout with no C compiler."""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes are tested."""
    copy = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT)
    for name in filter(None, listed.split("\0")):
        if os.path.lexists(CHECKOUT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name, follow_symlinks=False)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", *identity, "commit", "--message", "Copy the working tree", cwd=copy)
    return copy


@pytest.fixture(scope="module", params=["wheel", "git"])
def environment(request, repository, tmp_path_factory):
    """A new virtual environment with the package and its required dependencies alone."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        # This builds the wheel from the sdist, and so tests both.
        run(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder)
        (requirement,) = folder.glob("*.whl")
    else:
        requirement = f"git+{repository.as_uri()}"
    venv.create(folder / "venv", with_pip=True, symlinks=True)
    run(folder / "venv/bin/pip", "install", requirement, cwd=folder)
    return folder / "venv"


@pytest.fixture
def python(environment, tmp_path):
    """Runs code in that environment, with nothing else on PATH and an empty kernel cache."""
    variables = {
        "PATH": str(environment / "bin"),
        "HOME": str(tmp_path),
        "NGRAPH_CACHE_DIR": str(tmp_path / "kernels"),
    }

    def run_code(code):
        (tmp_path / "program.py").write_text(code, encoding="utf-8")
        return run(environment / "bin/python", "program.py", cwd=tmp_path, env=variables).strip()

    return run_code


def test_the_readme_example_trains_without_a_c_compiler(python):
    compilers = "[c for c in ('cc', 'gcc', 'clang', 'ld') if shutil.which(c)]"
    assert python(f"import shutil; print({compilers})") == "[]"
    readme = (CHECKOUT / "README.md").read_text(encoding="utf-8")
    example = re.search(r"^## Your own model.*?^```python\n(.*?)^```", readme, re.S | re.M)
    assert example, "the README has no Python example"
    assert "assert " in example[1], "the example must check that it learned"
    python(example[1])


def test_the_command_is_installed(environment, tmp_path):
    (tmp_path / "net").write_text('op { type: "Relu" input: "x" output: "y" }')
    assert "Relu  1" in run(environment / "bin/ngraph-ir", "inspect", "net", cwd=tmp_path)


def test_the_only_top_level_package_is_ngraph_ir(python):
    folders = "{file.parts[0] for file in files('ngraph-ir') if file.name != 'ngraph-ir'}"
    installed = python(f"from importlib.metadata import files; print(*{folders})").split()
    assert [name for name in installed if not name.endswith(".dist-info")] == ["ngraph_ir"]
    specs = "find_spec('transformers'), find_spec('importers')"
    assert python(f"from importlib.util import find_spec; print({specs})") == "None None"


def test_every_module_is_installed_with_the_typing_marker(python, environment, repository):
    package = Path(python("import ngraph_ir; print(ngraph_ir.__file__)")).parent
    assert package.is_relative_to(environment)
    assert (package / "py.typed").is_file()
    modules = {
        Path(folder, name).relative_to(repository / "ngraph_ir")
        for folder, _, names in os.walk(repository / "ngraph_ir", followlinks=True)
        for name in names
        if name.endswith((".py", ".cuh"))
    }
    installed = [*package.rglob("*.py"), *package.rglob("*.cuh")]
    assert {path.relative_to(package) for path in installed} == modules
