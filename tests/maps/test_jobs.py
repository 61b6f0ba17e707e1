"""Folders of scenes: what is searched, what is resumed, and what two processes give."""

import json
import os
import shutil
import subprocess
import sys
import weakref
from dataclasses import fields, replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

from sar_topo.cli import main
from sar_topo.detection import jobs
from sar_topo.detection.batch import Batch, Options, detect_each
from sar_topo.detection.detector import Detector, load
from sar_topo.detection.inputs import find_inputs
from sar_topo.detection.jobs import Tally
from sar_topo.detection.results import Findings
from sar_topo.detection.sightings import SceneFacts
from sar_topo.detection.simulated_scene import write_scene
from sar_topo.sar.simulator import simulate

QUICK = ["--model", "cfar", "--keep-land"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for seed, name in enumerate(["a.tif", "b.zip", "c.tif"]):
        write_scene(folder / name, 256, 320, 3, seed, coast=False)
    return folder


@pytest.fixture
def run(originals, tmp_path, monkeypatch, capsys):
    """Run `detect` beside a folder `in`; give its status, error lines and the files it searched."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(originals, "in")
    searched, detect = [], Detector.detect

    def spy(self, source, *arguments, **options):
        searched.append(source.name)
        return detect(self, source, *arguments, **options)

    def run(*arguments):
        searched.clear()
        status = main(["detect", *arguments])
        return status, capsys.readouterr().err.splitlines(), list(searched)

    monkeypatch.setattr(Detector, "detect", spy)
    return run


def write_chip(path, seed=1):
    chip = simulate(seed, size=(128, 160), ships=2, coast=False, length=24)
    Image.fromarray((20 * chip.image).clip(0, 255).astype("u1")).save(path)


def properties(path):
    return [ship["properties"] for ship in json.loads(Path(path).read_text())["features"]]


def test_a_product_is_one_input_however_it_is_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = """A.zip A.SAFE/manifest.safe A.SAFE/measurement/vh.tiff A.SAFE/preview/quick-look.png
        B.SAFE.zip B.SAFE/manifest.safe C.ZIP C/C.SAFE/manifest.safe D.zip old/D.SAFE/manifest.safe
        e.TIF .hidden/f.png ._e.TIF notes.txt"""
    for path in map(Path, names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    Path("old/loop").symlink_to("..")
    expected = ["A.SAFE", "B.SAFE", "C.SAFE", "D.zip", "e.TIF", "D.SAFE"]
    assert list(find_inputs([".", "e.TIF"]).values()) == expected
    assert find_inputs(["A.zip", "A.SAFE/manifest.safe", "A.SAFE/"]) == {Path("A.SAFE"): "A.SAFE"}


def test_a_zip_and_its_folder_give_one_set_of_ships(run):
    assert run("in/b.zip", "--out", "zip.geojson", *QUICK)[0] == 0
    with ZipFile("in/b.zip") as archive:
        archive.extractall("in")
    (folder,) = Path("in").glob("*.SAFE")
    Path("in/b.zip").rename(folder.with_suffix(".zip"))
    assert set(run("in", "--out", "all.geojson", *QUICK)[2]) == {"a.tif", "c.tif", folder.name}
    ours = [ship["x1"] for ship in properties("all.geojson") if ship["file"] == folder.name]
    assert ours == [ship["x1"] for ship in properties("zip.geojson")] != []


def test_an_interrupted_job_leaves_no_output_and_resumes(run, monkeypatch):
    detect = Detector.detect

    def interrupted(self, source, **options):
        if source.name == "c.tif":
            raise KeyboardInterrupt
        return detect(self, source, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Detector, "detect", interrupted)
        assert run("in", "--out", "x.geojson", *QUICK)[0] == 130
    assert sorted(path.name for path in Path().iterdir()) == ["in", "x.progress"]
    status, err, searched = run("in", "--out", "x.geojson", *QUICK)
    assert (status, searched) == (0, ["c.tif"])
    assert [line[:5] for line in err] == ["[1/3]", "[2/3]", "[3/3]", "Wrote"]
    assert "read as amplitude" in err[-1] and "0 dropped inland; 2 already finished" in err[-1]
    assert len(run("in", "--out", "fresh.geojson", *QUICK)[2]) == 3
    assert Path("x.geojson").read_bytes() == Path("fresh.geojson").read_bytes()


@pytest.mark.parametrize("suffix", [".html", ".png"])
def test_pictures_resume_too_even_inside_the_searched_folder(run, suffix):
    run("in", "--out", "in/x.csv", *QUICK)  # which keeps no pictures of such small scenes
    out = Path("in/x" + suffix)
    assert len(run("in", "--out", str(out), *QUICK)[2]) == 3
    first = out.read_bytes()
    assert run("in", "--out", str(out), *QUICK)[::2] == (0, [])
    assert out.read_bytes() == first


def test_a_changed_input_a_changed_option_or_a_damaged_result_is_done_again(run):
    command = ["in", "--out", "x.csv", *QUICK]
    run(*command)
    before = Path("in/a.tif").stat()
    shutil.copyfile("in/c.tif", "in/a.tif")  # other ships, with the old size and time
    os.utime("in/a.tif", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Path("in/a.tif").stat().st_size == before.st_size
    assert run(*command)[2] == ["a.tif"]
    assert len(run(*command, "--min-score", "0.6")[2]) == 3
    for number, result in enumerate(Path("x.progress").glob("*.npz")):
        result.write_bytes(result.read_bytes()[: 200 * number])
    assert len(run(*command)[2]) == 3


def test_every_option_and_the_files_it_names_are_in_the_recipe(tmp_path):
    weights, coast = tmp_path / "w.safetensors", tmp_path / "coast.shp"
    weights.write_text("one"), coast.write_text("polygons")
    options = Options(str(weights), "cpu", land=coast)
    changes = {"model": "cfar", "device": "cuda", "min_score": 0, "band": "VV", "units": "power"}
    changes |= {"land": False, "skip_water": False}
    assert set(changes) == {field.name for field in fields(Options)}
    recipes = [replace(options, **{name: value}).recipe() for name, value in changes.items()]
    recipes.append(options.recipe())
    for changed in weights, coast, coast.with_suffix(".prj"):
        changed.write_text("two")
        recipes.append(options.recipe())
    assert len(set(recipes)) == len(recipes)
    assert options.recipe() == recipes[-1]


def test_bad_files_cost_one_line_each_and_no_other_result(run):
    Path("in/b.zip").write_bytes(Path("in/b.zip").read_bytes()[:5000])
    write_chip("in/chip.png")
    status, err, _ = run("in", "gone.tif", "--out", "x.geojson", *QUICK)
    assert status == 2 and err[-1].endswith("3 left out")
    for words in "b.zip: is truncated", "chip.png: has no location", "gone.tif":
        assert sum(words in line for line in err) == 1
    assert {ship["file"] for ship in properties("x.geojson")} == {"a.tif", "c.tif"}


@pytest.mark.parametrize(
    ("inputs", "words"),
    [("chips/1.png", "no location"), ("chips", "no location"), ("cut.zip", "truncated")],
)
def test_a_hopeless_job_is_refused_before_a_model_is_loaded(run, monkeypatch, inputs, words):
    monkeypatch.setattr(jobs, "load", None)
    Path("chips").mkdir()
    write_chip("chips/1.png"), write_chip("chips/2.png")
    Path("cut.zip").write_bytes(Path("in/b.zip").read_bytes()[:5000])
    status, (line,), _ = run(inputs, "--out", "x.geojson")
    assert status == 2 and words in line
    assert not list(Path().glob("x.*"))


def test_land_polygons_drop_ships_and_are_never_the_output(run):
    run("in/a.tif", "--out", "all.geojson", *QUICK)
    ships = json.loads(Path("all.geojson").read_text())["features"]
    square = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
    island = (ships[0]["geometry"]["coordinates"] + 0.002 * square).tolist()
    Path("land.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [island]}))
    Path("link.geojson").hardlink_to("land.geojson")
    command = ["in/a.tif", "--model", "cfar", "--land", "land.geojson", "--out"]
    assert "; 1 dropped inland" in run(*command, "sea.geojson")[1][-1]
    assert [ship["dropped_on_land"] for ship in properties("sea.geojson")] == [1] * (len(ships) - 1)
    assert "is one of the inputs" in run(*command, "link.geojson")[1][0]


def test_flags_reach_the_detector(run, monkeypatch):
    seen, detect = {}, Detector.detect
    monkeypatch.setattr(Detector, "detect", lambda *a, **k: seen.update(k) or detect(*a, **k))
    flags = ["--band", "1", "--units", "power", "--no-skip-water", "--min-score", "0.25"]
    assert "read as power" in run("in/a.tif", *flags, *QUICK)[1][-1]
    wanted = {"band": "1", "units": "power", "skip_water": False, "min_score": 0.25, "land": False}
    assert wanted.items() <= seen.items()


def test_streamed_chips_equal_single_ones_and_are_let_go(tmp_path):
    paths = [tmp_path / f"{seed}.png" for seed in range(24)]
    for seed, path in enumerate(paths):
        write_chip(path, seed % 3)
    paths[4].write_text("damaged")
    detector, images = load("cfar"), []
    for outcome, path in zip(detect_each(Batch(detector, Options()), paths), paths, strict=True):
        if path != paths[4]:
            alone, ours = detector.detect(path), outcome.result
            assert (ours.boxes.tolist(), ours.facts) == (alone.boxes.tolist(), alone.facts)
            images.append(weakref.ref(ours.image))
        assert sum(image() is not None for image in images) < 8


def test_two_processes_share_the_work_and_equal_one(run):
    write_chip("in/d.png"), write_chip("in/e.png", 2)
    Path("in/f.png").write_text("damaged")  # falls to rank 1, which must not fail the job
    assert run("in", "--out", "one.html", *QUICK)[0] == 2
    command = [Path(sys.executable).with_name("sar-topo"), "detect", "in", "--out", "two.html"]
    processes = [
        subprocess.Popen(
            [*command, *QUICK],
            env=os.environ | {"RANK": rank, "WORLD_SIZE": "2"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    first, second = (process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [2, 0]
    assert Path("two.html").read_bytes() == Path("one.html").read_bytes()
    assert "b.zip" in second and "a.tif" not in second
    assert (first + second).count("f.png") == 1
    searched = [
        line for line in (first + second).splitlines() if "] " in line and "read as" in line
    ]
    assert len(searched) == 3  # whoever came first, no scene was done twice


def test_ranks_may_run_in_turn_and_need_an_output(run, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, share in ("1", ["b.zip"]), ("0", ["a.tif", "c.tif"]):
        assert not Path("x.csv").exists()
        monkeypatch.setenv("RANK", rank)
        assert run("in", "--out", "x.csv", *QUICK)[::2] == (0, share)
    assert "--out" in run("in", *QUICK)[1][0]
    monkeypatch.setenv("RANK", "2")
    assert "RANK=2" in run("in", "--out", "x.csv", *QUICK)[1][0]


def test_the_command_loads_no_library_that_a_chip_does_not_need():
    program = "import sys, sar_topo.cli, sar_topo.detection.jobs; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "rasterio", "scipy", "matplotlib", "shapely"} & set(loaded)


@pytest.mark.parametrize(("longest", "warned"), [(400, False), (12_000, True)])
def test_an_island_taken_for_a_ship_is_pointed_out(longest, warned):
    boxes, places = np.array([[0, 0, 9, 9], [20, 20, 29, 29]]), np.zeros((2, 2))
    about = {"facts": SceneFacts(50, 50), "positions": places, "lengths": [longest, 90]}
    found, tally = Findings(boxes, np.array([0.9, 0.8]), np.zeros(2), **about), Tally()
    tally.add(found, reused=False)
    assert [("; 1 over 1 km long" in line) for line in (found.method(), str(tally))] == [warned] * 2
