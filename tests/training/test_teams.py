"""Two real processes, which talk over this machine's loopback interface."""

import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from torch.testing import assert_close

from sar_topo.files import InputError
from sar_topo.sar.simulated import write_simulated
from sar_topo.training.runs import Run
from sar_topo.training.teams import Team, join_team

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the loopback interface has no name")
TEAMMATE = Path(__file__).with_name("teammate.py")


def environment(**more):
    loopback = socket.if_nameindex()[0][1]
    return os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"} | more


def torchrun(*command):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    options = ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
    whole = [*launcher, *options, *command]
    done = subprocess.run(whole, env=environment(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """A folder of runs: `alone` from this process, and the rest from two under torchrun."""
    top, run = tmp_path_factory.mktemp("team"), runpy.run_path(str(TEAMMATE))["run"]
    write_simulated(top / "chips", 30, 1, size=(96, 96))
    run(top, "alone")
    run(top, "begun-alone", stop_after=0)
    (top / "held").mkdir()
    with FileLock(top / "held" / ".lock"):
        torchrun(TEAMMATE, top)
    return top


@pytest.fixture(scope="module")
def seen(top):
    return [json.loads((top / f"seen-{rank}.json").read_text()) for rank in (0, 1)]


def weights(folder):
    return load_file(folder / "weights.safetensors")


@pytest.mark.parametrize("name", ["shared", "begun-alone"])
def test_two_processes_give_one_processs_weights(top, name):
    assert_close(weights(top / name), weights(top / "alone"), rtol=0, atol=2e-5)
    two, one = Run(top / name).record, Run(top / "alone").record
    assert_close(two["curves"]["loss"], one["curves"]["loss"], rtol=0, atol=2e-4)
    assert (two["hardware"]["processes"], one["hardware"]["processes"]) == (2, 1)


def test_each_image_is_scored_once(top, seen):
    first, second = (set(each["scored"]) for each in seen)
    assert [len(each["scored"]) for each in seen] == [2, 1] and len(first | second) == 3
    two, one = (Run(top / name).record["metrics"]["val"] for name in ("shared", "alone"))
    assert two["images"] == 3 and one["AP50"] > 0
    assert two["AP50"] == pytest.approx(one["AP50"], rel=0.01)


def test_only_the_leader_writes(seen):
    files = ["checkpoint.pt", "curves.png", "plan.json", "record.json", "weights.safetensors"]
    assert [each["written"] for each in seen] == [files, []]


def test_a_team_stops_when_its_leader_does_and_resumes_exactly(top, seen):
    assert [each["paused"] for each in seen] == [True, True]
    assert_close(weights(top / "resumed"), weights(top / "shared"), rtol=0, atol=0)


def test_the_leaders_clock_spends_the_budget(seen):
    assert [each["progress"] for each in seen] == [[0, 0.25, 0.5, 0.75]] * 2


def test_batch_norm_leaves_every_process_with_the_same_model(seen):
    assert seen[0]["state"] == seen[1]["state"]


def test_one_processs_infinite_loss_stops_all_before_a_checkpoint(top, seen):
    assert [each["diverged"] for each in seen] == ["the loss stopped being finite at step 1"] * 2
    assert not (top / "diverged" / "checkpoint.pt").exists()


def test_every_process_hears_a_refusal(top, seen):
    assert seen[0]["refusals"] == seen[1]["refusals"]
    causes = ["holds a run that differs", "processes differ in seed", "divides 3", "RunBusy"]
    assert all(cause in text for cause, text in zip(causes, seen[0]["refusals"], strict=True))
    assert not (top / "never").exists()


def test_processes_can_work_apart(top, seen):
    assert [each["apart"]["processes"] for each in seen] == [1, 1]
    assert [Run(top / f"apart-{rank}").record["seed"] for rank in (0, 1)] == [0, 1]


@pytest.mark.slow
def test_the_command_line_trains_under_torchrun_and_reports_once(top):
    command = Path(sys.executable).with_name("sar-topo"), "train", "mcem-base", "--device=cpu"
    options = f"--data={top / 'chips'}", f"--out={top / 'cli'}", "--profile=smoke", "--epochs=0.3"
    assert torchrun("--no-python", *command, *options).count("Scores on the validation") == 1
    assert Run(top / "cli").record["hardware"]["processes"] == 2


def srun(rank, machines):
    """What `srun --ntasks-per-node` tells one of two tasks."""
    here = 2 // machines
    values = {"PROCID": rank, "LOCALID": rank % here, "NODEID": rank // here, "JOB_NAME": "ships"}
    values |= {"NTASKS": 2, "STEP_NUM_TASKS": 2, "NTASKS_PER_NODE": here}
    values |= {"NNODES": machines, "STEP_NUM_NODES": machines}
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


@pytest.mark.slow
def test_two_slurm_machines_find_each_other():
    program = """
import torch
from sar_topo.training.teams import join_team
team = join_team(torch.device("cpu"))
team.average([mean := torch.tensor(3.0 * team.rank)])
print(team.gather(team.rank), mean.item())
"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    command = [sys.executable, "-c", program]
    tasks = [
        subprocess.Popen(
            command, env=environment(**address, **srun(rank, 2)), stdout=subprocess.PIPE, text=True
        )
        for rank in (0, 1)
    ]
    try:
        assert [task.communicate(timeout=300)[0] for task in tasks] == ["[0, 1] 1.5\n"] * 2
    finally:
        for task in tasks:
            task.kill()


def test_a_batch_script_without_srun_works_alone(monkeypatch):
    job = {name: value for name, value in srun(0, 1).items() if "STEP" not in name}
    monkeypatch.setattr(os, "environ", job)
    assert join_team(torch.device("cpu")) == Team(torch.device("cpu"))


@pytest.mark.parametrize(
    ("device", "change", "words"),
    [
        ("cpu", {"SLURM_NTASKS_PER_NODE": None}, "--ntasks-per-node=2"),
        ("cpu", {"SLURM_JOB_NAME": "bash"}, "--job-name"),
        ("cuda", {}, "can see 1 GPU;"),
        ("cuda:0", {}, "cannot share cuda:0"),
    ],
)
def test_a_launch_that_cannot_work_is_refused_before_it_connects(
    monkeypatch, device, change, words
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.delattr(torch.distributed, "init_process_group")
    for name, value in (srun(0, 1) | change).items():
        if value:
            monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=words):
        join_team(torch.device(device))
