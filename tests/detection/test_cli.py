"""The command line: results, messages and exit statuses."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import sar_topo
from sar_topo.cli import main
from sar_topo.sar.simulated import write_simulated
from sar_topo.training.trainer import Trainer


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command in a folder with one good chip; give its status, output and error lines."""
    monkeypatch.chdir(tmp_path)
    chip = sar_topo.simulate(1, size=(160, 224), ships=2, coast=False, length=40)
    Image.fromarray((30 * chip.image).clip(0, 255).astype("u1")).save("chip.png")

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return status, out, err.splitlines()

    return run


def test_the_demo_says_simulated_and_writes_a_picture(run):
    status, out, _ = run("demo")
    assert status == 0
    assert "simulated" in out and "sar-topo detect" in out
    _, hits, _, ships, *_ = out.split()
    assert int(hits) >= 0.7 * int(ships)
    assert Image.open("sar-topo-demo.png").width > 500


def test_detect_prints_a_table(run):
    status, out, err = run("detect", "chip.png")
    assert (status, len(err)) == (0, 1)
    assert err[0].startswith("2 ships in 1 image; band 1 read as amplitude, scaling: ")
    assert [row["file"] for row in csv.DictReader(io.StringIO(out))] == ["chip.png"] * 2


def test_one_bad_file_does_not_cost_the_others(run):
    Path("in/deep").mkdir(parents=True)
    for name in ("in/a.PNG", "in/deep/a.PNG", "in/z.png", "in/._a.png"):
        shutil.copy("chip.png", name)
    Path("in/b.png").write_bytes(Path("chip.png").read_bytes()[:999])
    Path("in/notes.txt").write_text("not an image")
    status, _, err = run("detect", "in", "in/z.png", "--out", "x.json")
    assert status == 2
    assert len(err) == 2 and "b.png" in err[0]
    names = [row["file_name"] for row in json.loads(Path("x.json").read_text())]
    assert names == ["in/a.PNG"] * 2 + ["in/deep/a.PNG"] * 2 + ["z.png"] * 2


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("detect missing.png", "missing.png"),
        ("detect empty.png", "empty.png"),
        ("detect text.jpg", "text.jpg"),
        ("detect nothing", "nothing: holds no image"),
        ("detect chip.png --model yolo", "yolo: no such model"),
        ("detect chip.png --model mcem", "mcem: no such model has weights"),
        ("detect chip.png --model text.jpg", "text.jpg: is damaged"),
        ("detect chip.png --model nothing", "holds no weights"),
        ("detect chip.png --min-score 50", "from 0 to 1"),
        ("detect chip.png --min-score high", "--min-score"),
        ("detect chip.png --out x.geojson", "no location"),
        ("detect chip.png --out x.txt", "unknown format"),
        ("detect chip.png --out ./chip.png", "would be overwritten"),
        ("detect . --out chip.png", "would be overwritten"),
        ("detect chip.png --out labels.json", "holds labels"),
        ("detect chip.png empty.png --out x.png --units furlongs", "--units"),
        ("detect chip.png --band 2", "chip.png"),
        ("detect chip.png --land coast.shp", "coast.shp: no such file"),
        ("detect chip.png --land labels.json", "no location"),
        ("detect chip.png --land labels.json --out labels.json", "one of the inputs"),
        ("detect chip.png --land labels.json --keep-land", "only one"),
        ("detect missing.zip", "missing.zip"),
        ("detect missing.png --out x.json", "missing.png"),
        ("detect", "Missing argument"),
        ("find chip.png", "No such command"),
        ("demo --out x.pdf", "must be a .png"),
        ("evaluate --data nothing", "nothing"),
        ("evaluate --data simulated --split tset", "has no 'tset' split"),
        ("train mcem --data nothing --out run", "nothing"),
        ("train mcem --data simulated --out chip.png", "is not a run"),
        ("train mcem --data simulated --minutes 0", "above 0"),
        ("data check nothing", "nothing"),
        ("data get imagenet", "imagenet"),
    ],
)
def test_a_mistake_gives_one_line_and_exit_2_and_changes_nothing(run, command, words):
    Path("empty.png").touch()
    Path("text.jpg").write_text("not an image")
    Path("nothing").mkdir()
    Path("labels.json").write_text('{"images": [], "annotations": []}')
    before = {file: file.is_file() and file.read_bytes() for file in Path().rglob("*")}
    status, out, err = run(*command.split())
    assert (status, out, len(err)) == (2, "", 1)
    assert words in err[0]
    assert {file: file.is_file() and file.read_bytes() for file in Path().rglob("*")} == before


def check_against_pycocotools(run, data, images, truth):
    """`evaluate` must equal pycocotools on the output of `detect`; return the scores."""
    ours = json.loads(run("evaluate", "--model", "mcem-ssdd", "--data", data, "--json")[1])
    assert run("detect", *images, "--min-score", 0.001, "--out", "x.json")[0] == 0
    judge = COCOeval(truth, truth.loadRes("x.json"), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    aps = [ours[name] for name in ("AP", "AP50", "AP75", "APs", "APm", "APl")]
    assert [-100 if ap is None else ap for ap in aps] == pytest.approx(100 * judge.stats[:6])
    return ours


def test_evaluate_equals_pycocotools_on_simulated_chips(run):
    data = write_simulated("chips", train=2, test=6)
    truth = COCO(data / "annotations/test.json")
    for image in truth.imgs.values():
        shutil.copy(data / "images/test" / image["file_name"], f"{image['id']:03}.tif")
    assert check_against_pycocotools(run, data, Path().glob("*.tif"), truth)["AP50"] > 50


def test_the_shipped_weights_score_on_ssdd_what_their_card_says(run, real_data):
    truth = COCO(real_data / "ssdd/coco/test.json")
    images = [real_data / "ssdd/JPEGImages" / image["file_name"] for image in truth.imgs.values()]
    ours = check_against_pycocotools(run, real_data / "ssdd", images, truth)
    card = json.loads(
        (Path(sar_topo.__file__).parent / "assets/records/mcem-ssdd.json").read_text()
    )
    assert ours["AP"] >= 60
    for name in "AP", "inshore_AP":  # the card's are for float32, and the default is int8
        assert ours[name] == pytest.approx(card["metrics"]["test"][name], abs=0.5)


def test_train_then_evaluate_then_detect(run):
    data = write_simulated("chips", train=4, test=1, size=(96, 96))
    command = ["train", "mcem-base", "--data", data, "--out", "run", "--profile", "smoke"]
    status, out, err = run(*command)
    assert status == 0 and "AP50" in out and err[-1].endswith("chips --model run")
    assert run(*command)[:2] == (0, out)
    assert json.loads(run("evaluate", "--model", "run", "--data", data, "--json")[1])["images"] == 1
    assert run("detect", "chip.png", "--model", "run/weights.safetensors")[0] == 0


@pytest.mark.parametrize(("error", "status"), [(FloatingPointError, 1), (KeyboardInterrupt, 130)])
def test_a_stopped_run_ends_without_a_traceback(run, monkeypatch, error, status):
    def step(*_):
        raise error

    monkeypatch.setattr(Trainer, "step", step)
    assert run("train", "mcem-base", "--data", "simulated", "--out", "run")[0] == status


def test_labels_that_were_left_out_are_reported(run):
    data = write_simulated("chips", train=4, test=2, size=(96, 96))
    labels = json.loads((data / "annotations/test.json").read_text())
    labels["annotations"][0]["bbox"] = [500, 500, 9, 9]
    (data / "annotations/test.json").write_text(json.dumps(labels))
    status, _, err = run("evaluate", "--data", data)
    assert status == 0
    assert any("test_000" in line for line in err)


def test_a_tilde_means_the_home_folder(run, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    assert run("detect", "~/chip.png", "--out=~/x.csv")[0] == 0
    assert sorted(file.name for file in Path().iterdir()) == ["chip.png", "x.csv"]
    assert sar_topo.load().detect("~/chip.png").save("~/y.json") == Path.cwd() / "y.json"


def test_evaluate_names_a_damaged_image_and_scores_the_rest_under_any_one_name(run):
    Path("boats/test").mkdir(parents=True)
    Path("boats/classes.txt").write_text("boat")
    for name, length in [("a", None), ("b", 999)]:
        Path(f"boats/test/{name}.png").write_bytes(Path("chip.png").read_bytes()[:length])
        Path(f"boats/test/{name}.txt").write_text("0 0.5 0.5 0.1 0.1")
    status, out, err = run("evaluate", "--data", "boats", "--json")
    assert (status, json.loads(out)["images"], len(err)) == (0, 1, 1)
    assert "b.png" in err[0]


def test_the_installed_command_works_in_an_ascii_locale(run):
    shutil.copy("chip.png", "θ.png")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [Path(sys.executable).with_name("sar-topo"), "detect", "θ.png", "gone.png"]
    done = subprocess.run(command, env=ascii_only, capture_output=True)
    lines = len(done.stdout.splitlines()), len(done.stderr.splitlines())
    assert (done.returncode, lines) == (2, (3, 2))
