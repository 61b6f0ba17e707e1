"""Which jobs run, in which order, and what happens when time, data or a lock is missing."""

import json
from dataclasses import dataclass

import pytest
import tifffile
import typer
from filelock import FileLock
from typer.testing import CliRunner

from sar_topo.cli.reproduce import reproduce as command
from sar_topo.files import InputError
from sar_topo.papers import queue
from sar_topo.papers.catalogue import draw
from sar_topo.papers.census import Census
from sar_topo.papers.costs import Cost
from sar_topo.papers.experiments import jobs_for, table_names
from sar_topo.papers.records import describe_run, make_record, own_folder, read_records, save_record
from sar_topo.papers.rows import Row, row_for
from sar_topo.papers.scenes import SceneJob
from sar_topo.sar.simulated import write_simulated
from sar_topo.sar.simulator import simulate
from sar_topo.settings import PROFILES, get_settings
from sar_topo.training.models import MODELS


@pytest.mark.parametrize("profile", PROFILES)
def test_every_job_has_a_model_and_a_name_of_its_own(profile):
    jobs = jobs_for((), profile)
    assert len({job.name for job in jobs}) == len(jobs)
    assert {job.model for job in jobs if isinstance(job, Row | Cost)} <= MODELS.keys()


def test_the_order_and_the_budgets():
    laptop = [job for job in jobs_for((), "laptop") if isinstance(job, Row)]
    assert {job.epochs for job in laptop if job.data in ("ssdd", "hrsid-sample")} == {6}
    assert [job.model for job in laptop[:2]] == ["mcem-base", "mcem"]
    assert sorted(job.seed for job in laptop[:12]) == [0] * 6 + [1, 1, 1, 2, 2, 2]
    ladder = {f"tlta-small{step}" for step in ("-base", "-i", "-if", "", "-shuffled")}
    assert {job.model for job in laptop[12:17]} == ladder
    gpu = jobs_for((), "gpu", "cuda")
    assert (gpu[0].model, gpu[0].epochs) == ("mcem", 300)
    assert [job.model for job in gpu[13:15]] == ["tlta-base", "tlta"]
    paper = [row_for(model, "hrsid", "paper") for model in ("mcem", "tlta")]
    assert [(row.epochs, row.recipe.size) for row in paper] == [(150, 512), (320, 1024)]


def test_table_names_as_people_type_them():
    assert table_names(["TLTA 5", "tlta_05", "tlta10", "mcem"])[:3] == [
        "tlta-5",
        "tlta-10",
        "mcem-2",
    ]
    assert table_names("control") == ["control"]
    with pytest.raises(InputError, match="mcem-6: no such table"):
        table_names(["mcem-6"])


@pytest.mark.parametrize(
    "wrong", [{"minutes": -1}, {"minutes": float("nan")}, {"jobs": 0}, {"profile": "quick"}]
)
def test_bad_arguments_are_refused(wrong):
    with pytest.raises(InputError):
        queue.reproduce(["tlta-3"], **wrong)


@dataclass(frozen=True)
class Stub:
    name: str

    def minutes(self, device):
        return 45

    def carry_out(self, minutes, device, progress):
        if self.name == "bad":
            raise FloatingPointError("the loss is not finite")
        return {"kind": "stub", "name": self.name, "profile": "laptop"}


def test_done_taken_and_failing_jobs(shelves, monkeypatch, capsys):
    stubs = [Stub(name) for name in ("shipped", "taken", "bad", "good")]
    monkeypatch.setattr(queue, "jobs_for", lambda *_: stubs)
    save_record(stubs[0].carry_out(1, None, False), shelves)
    assert queue.reproduce(minutes=0) == {}
    assert "1 of 4 jobs have a record; 3 can run here, in roughly 2.2 h" in capsys.readouterr().err
    with FileLock(own_folder() / ".taken.lock"):
        assert queue.reproduce() == {"bad": "failed", "good": "finished"}
    assert "bad failed: the loss is not finite" in capsys.readouterr().err
    assert list(queue.reproduce(again=True)) == ["shipped", "taken", "bad"]


def test_the_command_skips_absent_data_and_prints_the_table(shelves):
    app = typer.Typer()
    app.command()(command)
    result = CliRunner().invoke(app, ["mcem-5", "--profile", "gpu"])
    assert result.exit_code == 0
    assert "Skipping 12 jobs" in result.stderr
    assert "sar-topo data get ssdd" in result.stderr
    assert "sar-topo reproduce mcem-5 --profile gpu" in result.stdout


def test_a_row_pauses_resumes_and_keeps_its_budget(shelves):
    write_simulated(get_settings().data / "few", train=12, test=2, size=(96, 96))
    row = Row("mcem-case3", "few", "smoke", 1)
    assert row.carry_out(1e-9, "cpu", False) is None
    with pytest.raises(InputError, match="neither a finished run"):
        make_record(own_folder() / row.name)
    record = row.carry_out(10, "cpu", False)
    assert record["budget"] == {"epochs": 1, "minutes": None}
    assert record["spent"]["epochs"] >= 1
    assert record["metrics"]["test"]["images"] == 2
    assert describe_run(own_folder() / row.name)["name"] == row.name  # as found from the run alone
    assert str(get_settings().runs.parent) not in json.dumps(record)
    with pytest.raises(InputError, match="trained on few, not simulated"):
        make_record(own_folder() / row.name, "simulated")
    save_record(record)
    assert read_records() == []


def test_a_census_by_hand(shelves):
    folder = write_simulated(get_settings().data / "ssdd", train=3, test=2, size=(96, 128))
    labels = [json.loads(path.read_bytes()) for path in (folder / "annotations").glob("*.json")]
    areas = [ship["area"] for coco in labels for ship in coco["annotations"]]
    save_record(Census("ssdd", "laptop").carry_out(1, None, False))
    counts = ("5", "3", "2", str(len(areas)), str(sum(area <= 1024 for area in areas)))
    assert draw("tlta-4").parts[0].lines[1].cells[:5] == counts


def test_a_large_scene_reaches_its_table(shelves):
    job, folder = SceneJob("LSS1", "cfar", "laptop"), get_settings().data / "large-scenes"
    with pytest.raises(InputError, match=r"LSS1\.tif"):
        job.minutes(None)
    folder.mkdir(parents=True)
    chip = simulate(1, size=(256, 256), ships=4, coast=False, length=20)
    tifffile.imwrite(folder / "lss1.tif", chip.image)
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    ships = [
        f"<object><name>ship</name><bndbox>{corners.format(*b)}</bndbox></object>"
        for b in chip.boxes
    ]
    (folder / "lss1.xml").write_text(f"<annotation>{''.join(ships)}</annotation>")
    save_record(job.carry_out(1, "cpu", False))
    hits, _, misses, *_, ap = draw("tlta-15").parts[0].lines[-1].cells
    assert (int(hits) + int(misses), ap) == (4, "-")
    assert int(hits) > 0


@pytest.mark.slow
def test_two_workers_do_each_job_once(shelves):
    endings = queue.reproduce(["tlta-12", "tlta-4"], "smoke", jobs=2)
    assert endings == dict.fromkeys(
        (j.name for j in jobs_for(["tlta-12", "tlta-4"], "smoke")), "finished"
    )
