"""Tables, charts and verdicts with no records, some and all."""

import json
from dataclasses import replace

import matplotlib.pyplot as plt
import pytest

from sar_topo.files import InputError
from sar_topo.papers import charts, tables
from sar_topo.papers.bootstrap import measure
from sar_topo.papers.catalogue import draw
from sar_topo.papers.experiments import PANELS, jobs_for
from sar_topo.papers.matches import Matches
from sar_topo.papers.printed import read_printed
from sar_topo.papers.records import SHIPPED_ROWS, own_folder, read_records, save_record
from sar_topo.papers.results import read_results
from sar_topo.papers.rows import Row, row_for
from sar_topo.papers.tables import paper_lines
from sar_topo.papers.verdicts import Gain, Level, Price, what_reproduced
from sar_topo.shipped import read_asset
from sar_topo.training.models import MODELS

BASE, FULL = row_for("mcem-base", "ssdd", "laptop"), row_for("mcem", "ssdd", "laptop")
MODULES = Gain("mcem-4", "Case 5: MCEM", "Base", "recall")


def ours(name, part=0):
    return [line for line in draw(name).parts[part].lines if line.ours]


def test_each_printed_line_meets_its_model():
    for panel in (p for panels in PANELS.values() for p in panels if p.printed):
        lines = read_printed(panel.printed, **panel.where)
        own = [line for line in lines if line.get("kind") not in ("other", "delta")]
        assert list(paper_lines(panel)[1].values()) == own
    for label, line in paper_lines(PANELS["mcem-4"][0])[1].items():
        config = MODELS[PANELS["mcem-4"][0].models[label]]
        switches = {name: str(int(getattr(config, name))) for name in ("fem", "f2m", "dhm")}
        assert switches.items() <= line.items()


def test_shipped_records_agree_with_their_own_scores():
    runs = [json.loads(path.read_bytes()) for path in SHIPPED_ROWS.glob("*.json")]
    runs = {record["name"]: record for record in runs if record["kind"] == "run"}
    for name in ("mcem-ssdd", "tlta-small-ssdd"):  # and are of the weights now shipped
        assert runs[name]["metrics"]["val"] == read_asset(f"records/{name}")["metrics"]["val"]
    for record in runs.values():
        matches = Matches.unpack(record["matches"])
        once = (matches.names != "")[None] * 1.0
        for metric in ("AP", "APs", "VOC_AP50", "F1"):
            assert measure(matches, metric, once)[0] == pytest.approx(
                record["metrics"]["test"][metric]
            )
        assert record["profile"] != "smoke"
        assert len(json.dumps(record)) < 60_000


def test_with_no_records_everything_is_not_run(shelves):
    text = draw().text(80)
    assert max(map(len, text.splitlines())) <= 80
    assert "sar-topo reproduce tlta-17 --profile laptop. It needs isdd" in " ".join(text.split())
    assert {line.cells for line in ours("tlta-5")} == {("not run",)}
    assert {line.cells for part in what_reproduced().parts for line in part.lines} == {
        ("not tested",)
    }


def test_a_cell_by_hand(shelves, run_record):
    for seed, share in enumerate([0.5, 0.6, 0.7]):
        save_record(run_record(replace(BASE, seed=seed), share), shelves)
    save_record(run_record(FULL, 0.9))
    base, spread, *_, full, gain, luck = ours("mcem-4")
    recall = [line.cells[1].split("\n")[0] for line in (base, spread, full, gain)]
    assert recall == ["60.0", "±10.0", "90.0", "+30.0"]
    assert (base.label, full.label) == ("ours", "yours")
    assert base.note.endswith(
        "6 epochs to the paper's 150, seeds 0, 1, 2; Some CPU, 2 threads; 8 min of CPU time each"
    )
    assert any("early training" in note for note in draw("mcem-4").parts[0].notes)
    images = 30 - float(gain.cells[1].split("[")[1].split(",")[0])
    seeds = 49.69  # 4.303 * 10 * sqrt(1 + 1/3)
    assert float(luck.cells[1][1:]) == pytest.approx((images**2 + seeds**2) ** 0.5, abs=0.1)


def test_no_difference_is_shown_for_a_size_with_few_ships(shelves, run_record, monkeypatch):
    save_record(run_record(BASE, 0.5))
    save_record(run_record(FULL, 0.9))
    assert "-" not in ours("mcem-5")[-1].cells
    monkeypatch.setattr(tables, "TOO_FEW", 21)  # there are 20 of each size
    assert [cell == "-" for cell in ours("mcem-5")[-1].cells] == [False] * 3 + [True] * 3


@pytest.mark.parametrize(
    ("base", "full", "verdict"),
    [
        ([0.5, 0.52, 0.5], [0.9], "supported"),
        ([0.9, 0.92, 0.9], [0.5], "not supported"),
        ([0.2, 0.5, 0.8], [0.9], "within noise"),  # the seeds can explain it
        ([0.5, 0.5, 0.5], [0.52], "within noise"),  # the images can
        ([0.47, 0.5, 0.53], [0.67], "within noise"),  # neither alone can, but both together
        ([0.5], [0.9], "not tested"),  # nothing says what seeds can do
        ([0.5], [], "not tested"),
    ],
)
def test_the_rule_for_a_gain(shelves, run_record, base, full, verdict):
    for row, shares in ((BASE, base), (FULL, full)):
        for seed, share in enumerate(shares):
            save_record(run_record(replace(row, seed=seed), share))
    assert MODULES.judge(read_results())[0] == verdict


@pytest.mark.parametrize(("paper", "ruled_out"), [(1.0, False), (30.0, True)])
def test_a_gain_within_noise_can_still_rule_out_the_papers(shelves, run_record, paper, ruled_out):
    for row in (FULL, *(replace(BASE, seed=seed) for seed in range(3))):
        save_record(run_record(row, 0.5 + 0.02 * (row.seed == 1)))
    verdict, evidence = MODULES._replace(paper=paper).judge(read_results())
    assert (verdict, "ruled out" in evidence) == ("within noise", ruled_out)


def test_another_architectures_seeds_confirm_nothing(shelves, run_record):
    base, full = (row_for(model, "ssdd", "laptop") for model in ("tlta-base", "tlta"))
    claim = Gain("tlta-8", "+ p-LTA: TLTA", "Baseline", "recall")
    for row, share in [(base, 0.5), (full, 0.9), *((replace(BASE, seed=n), 0.5) for n in (0, 1))]:
        save_record(run_record(row, share))
    verdict, evidence = claim.judge(read_results())
    assert verdict == "not tested"
    assert "another model's seeds" in evidence and "6 epochs to the paper's 320" in evidence
    save_record(run_record(replace(base, seed=1), 0.5))
    assert claim.judge(read_results())[0] == "supported"


def test_a_run_with_no_cpu_time_says_that_it_shows_the_clock(shelves, run_record):
    save_record(run_record(BASE, spent={"minutes": 30.0, "epochs": 6}))
    assert ours("mcem-5")[0].note.endswith("30 min by the clock")


def test_curves_by_scene(shelves, run_record):
    save_record(run_record(BASE, 0.7))  # 42 of 60, and every fourth image is inshore
    figure = charts.plot_precision_recall(charts.pick("mcem-5", ["Base"]), ("inshore", "offshore"))
    assert [ax.get_title() for ax in figure.axes] == ["inshore: 15 ships", "offshore: 45 ships"]
    assert [ax.lines[0].get_xdata()[-1] for ax in figure.axes] == [11 / 15, 31 / 45]
    plt.close(figure)


@pytest.mark.parametrize(
    ("profile", "share", "verdict"),
    [
        ("laptop", 0.95, "supported"),
        ("laptop", 0.7, "within noise"),
        ("laptop", 0.3, "not tested"),
        ("paper", 0.3, "not supported"),
    ],
)
def test_the_rule_for_a_level(shelves, run_record, profile, share, verdict):
    save_record(run_record(row_for("mcem", "ssdd", profile), share))
    assert Level("mcem-2", "MCEM").judge(read_results())[0] == verdict


@pytest.mark.parametrize(
    ("gpu", "ms", "verdict"),
    [
        (None, 5, "not tested"),
        ("G", 5, "supported"),
        ("G", 9, "within noise"),
        ("G", 20, "not supported"),
    ],
)
def test_the_rule_for_speed(shelves, gpu, ms, verdict):
    for model, time in (("mcem", ms), ("mcem-base", 10)):
        record = {"kind": "cost", "name": model, "profile": "gpu", "model_name": model, "ms": time}
        hardware = {"cpu": "C", "threads": 1, "gpu": gpu}
        save_record(record | {"quartiles": [time - 1, time + 1], "hardware": hardware})
    assert Price("mcem-4", "mcem", "mcem-base", "ms").judge([])[0] == verdict


@pytest.mark.parametrize(
    "change",
    [
        {"name": "mcem-ssdd"},
        {"budget": {"epochs": 60, "minutes": None}},
        {"recipe": {"adamw_rate": 1.0}},
        {"data": {"name": "ssdd", "test": {"fingerprint": "other"}}},
    ],
)
def test_runs_on_other_terms_are_never_subtracted(shelves, run_record, change):
    save_record(run_record(row_for("fcos", "ssdd", "laptop")))
    save_record(run_record(FULL, **change))
    assert not [line for line in ours("mcem-2") if line.label.startswith("minus")]
    for path in own_folder().glob("mcem*"):
        path.unlink()
    save_record(run_record(FULL))
    assert [line for line in ours("mcem-2") if line.label.startswith("minus")]


def test_smoke_and_shipped_weights_stay_out_of_an_ablation(shelves, run_record):
    save_record(run_record(BASE, profile="smoke"))
    save_record(run_record(FULL, name="mcem-ssdd"))
    assert {line.cells for line in ours("mcem-5")} == {("not run",)}
    assert ours("mcem-2")[0].label == "yours, own budget"


def test_a_repeat_stands_apart_and_a_copy_counts_once(shelves, run_record):
    for folder in (shelves, None):
        save_record(run_record(BASE), folder)
    assert [result.owner for result in read_results()] == ["ours"]
    save_record(run_record(BASE, 0.5))
    save_record(run_record(replace(BASE, seed=1)))
    assert [result.owner for result in read_results()] == ["ours and yours", "yours"]


def test_a_records_text_stays_text(shelves, run_record):
    save_record(run_record(BASE, hardware={"gpu": "<script>x</script>", "threads": 1}))
    html = draw("mcem-5")._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


@pytest.mark.parametrize("content", ["{", "[]", '{"a": 1}'])
def test_a_stray_file_is_named(shelves, content):
    own_folder().mkdir(parents=True)
    (own_folder() / "notes.json").write_text(content)
    with pytest.raises(InputError, match=r"notes\.json"):
        read_records()


def test_with_every_row_run_no_line_is_missing(shelves, run_record):
    template = run_record(BASE)["matches"]
    for row in (job for job in jobs_for((), "laptop") if isinstance(job, Row)):
        save_record(run_record(row) | {"matches": template})
    for name in PANELS:
        for part in range(len(PANELS[name])):
            assert all(line.cells[0] != "not run" for line in ours(name, part)), name
    assert "Not run" not in "".join(
        line.note for line in what_reproduced().parts[0].lines if "base" not in line.label
    )


@pytest.mark.parametrize("share", [None, 0, 0.8])
def test_charts_draw_what_there_is(shelves, run_record, share):
    for row in (BASE, FULL) if share is not None else ():
        save_record(run_record(row, share))
    results = charts.pick("mcem-5", ["Base", "Case 5: MCEM"])
    ax = charts.plot_gains(["mcem-5"]).axes[0]
    dots = [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "o"]
    assert dots == ([] if share is None else [0])
    texts = [text.get_text() for text in charts.plot_confusion(results).axes[0].texts]
    assert texts[0] == {None: "not run", 0: "0\n0%", 0.8: "48\n80%"}[share]
    curves = charts.plot_precision_recall(results).axes[0].lines
    assert [line.get_xdata()[-1] for line in curves] == [share] * len(results)
    assert len(charts.plot_training(results).axes[0].lines) == len(results)
    plt.close("all")
