"""The wheel and a git URL, installed in an empty environment. `make test-package` runs this."""

import ast
import json
import os
import subprocess
import sys
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

pytestmark = pytest.mark.release
CHECKOUT = Path(__file__).parents[2]
NOTEBOOKS = sorted(
    path.relative_to(CHECKOUT / "nbs").as_posix()
    for pattern in ("*.ipynb", "[0-9]*/*.ipynb")
    for path in (CHECKOUT / "nbs").glob(pattern)
)
MAKE_PRODUCT = """
from sar_topo.detection.simulated_scene import write_scene
write_scene("product.zip", 1500, 2000, ships=10)
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, CHECKOUT], check=True)
    return {path.suffix: path for path in folder.iterdir()}


def test_the_archives_are_small_and_whole(dist):
    assert sorted(dist) == [".gz", ".whl"]
    for path in dist.values():
        assert path.name.startswith("sar_topo-") and path.stat().st_size < 30e6
    package = CHECKOUT / "sar_topo"
    wanted = {path.relative_to(CHECKOUT).as_posix() for path in package.glob("assets/*/*")}
    wanted |= {"sar_topo/py.typed", "sar_topo/checkout/settings.ini"}
    wanted |= {f"sar_topo/checkout/nbs/{name}" for name in NOTEBOOKS}
    assert wanted - set(ZipFile(dist[".whl"]).namelist()) == set()


class User:
    """Somebody with an empty environment, far from the checkout."""

    def __init__(self, folder):
        venv.create(folder / "env", with_pip=True)
        self.folder = folder
        self.bin = folder / "env" / ("Scripts" if os.name == "nt" else "bin")

    def run(self, program, *arguments, **variables):
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("SAR_TOPO", "PYTHON"))}
        path = f"{self.bin}{os.pathsep}{kept['PATH']}"
        variables = kept | {"PATH": path, "OMP_NUM_THREADS": "1"} | variables
        command = [self.bin / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()[-3000:]
        return (done.stdout + done.stderr).decode()

    def install(self, *arguments):
        self.run("python", "-m", "pip", "install", "-c", CHECKOUT / "constraints.txt", *arguments)

    def installed_files(self):
        files = self.folder.glob("env/**/site-packages/sar_topo/**/*")
        return {path: path.stat().st_mtime_ns for path in files if "__pycache__" not in str(path)}


@pytest.fixture(scope="module")
def user(tmp_path_factory, dist):
    user = User(tmp_path_factory.mktemp("user"))
    user.install(dist[".whl"])
    return user


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_commands_work_with_the_declared_dependencies_alone(user, source):
    if source == "git":
        user.install("--force-reinstall", "--no-deps", f"git+{CHECKOUT.as_uri()}")
    before = user.installed_files()
    assert "simulated chips" in user.run("sar-topo", "demo")
    user.run("python", "-c", MAKE_PRODUCT)
    user.run("sar-topo", "detect", "product.zip", "--out", f"{source}.geojson")
    assert json.loads((user.folder / f"{source}.geojson").read_bytes())["features"]
    user.run("sar-topo", "train", "mcem", "--data=simulated", "--profile=smoke", f"--out={source}")
    user.run("sar-topo", "export", "--model", source, "--out", f"{source}.onnx")
    assert 'pip install "sar_topo[course]"' in user.run("sar-topo", "course", f"{source}-course")
    assert len(list((user.folder / f"{source}-course").rglob("*.ipynb"))) == len(NOTEBOOKS)
    assert before and user.installed_files() == before


@pytest.fixture(scope="module")
def student(user):
    user.install("sar_topo[course]")
    assert "pip install" not in user.run("sar-topo", "course", "course")
    return user


def test_the_course_extra_has_all_that_the_notebooks_import(student):
    trees = [
        ast.parse("".join(cell["source"]))
        for name in NOTEBOOKS
        for cell in json.loads((student.folder / "course" / name).read_bytes())["cells"]
        if cell["cell_type"] == "code"
    ]
    nodes = (node for tree in trees for node in ast.walk(tree))
    lines = {ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)}
    assert len(lines) > 100
    (student.folder / "imports.py").write_text("\n".join(sorted(lines)))
    student.run("python", "imports.py", ORT_DISABLE_TELEMETRY="1")


# `make test` runs every notebook. Here run the pages at the top and the last of each folder, and
# the others with `pytest -m "release and slow"`.
LAST = {name.split("/")[0]: name for name in NOTEBOOKS}.values()


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in LAST)) for name in NOTEBOOKS],
)
def test_a_copied_notebook_runs_alone_in_a_fresh_kernel(student, name):
    printed = student.run("jupyter-execute", f"course/{name}", SAR_TOPO_PROFILE="smoke")
    assert "Executing notebook" in printed
