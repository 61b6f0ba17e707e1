"""The helpers that lessons draw with, and the sliders in a real kernel."""

from contextlib import contextmanager

import matplotlib.pyplot as plt
import pytest
from jupyter_client.manager import start_new_kernel

from sar_topo.lessons.diagrams import draw_diagram
from sar_topo.lessons.sliders import play

LINE = """
from sar_topo.lessons.sliders import play
def line(ax, slope, shift):
    ax.plot([0, 1], [shift, shift + slope])
    ax.set(ylim=(0, 9))
    return "a line"
play(line, slope=[1, 2, 3], shift=range(5))
"""


@pytest.fixture
def shown(monkeypatch):
    figures = []
    monkeypatch.setattr(plt, "show", lambda: figures.append(plt.gcf()))
    yield figures
    plt.close("all")


def test_a_detour_goes_across_down_and_back(shown):
    boxes = {"a": (1, 0, "A", "data"), "b": (1, 1, "B", "learned"), "c": (2, 3, "+", "fixed")}
    draw_diagram(boxes, ["a b", "a 4.5 c", "b 1 c"])
    (ax,) = shown[0].axes
    legs = [(t.xyann, t.xy, t.arrowprops["arrowstyle"]) for t in ax.texts if not t.get_text()]
    assert legs == [
        ((1, 0), (1, 1), "-|>"),
        ((1, 0), (4.5, 0), "-"),
        ((4.5, 0), (4.5, 3), "-"),
        ((4.5, 3), (2, 3), "-|>"),
        ((1, 1), (1, 3), "-"),
        ((1, 3), (2, 3), "-|>"),
    ]
    assert [text.get_text() for text in ax.get_legend().texts] == ["data", "fixed", "learned"]


def test_no_box_of_any_diagram_overlaps_another_or_the_edge(shown, pages):
    cells = [code for page in pages.values() for code in page.code if "\ndraw_diagram(" in code]
    assert len(cells) >= 13
    for code in cells:
        exec(code, {"draw_diagram": draw_diagram})
        figure = shown.pop()
        frames = []
        for text in (text for text in figure.axes[0].texts if text.get_bbox_patch()):
            text.update_bbox_position_size(figure.canvas.get_renderer())
            frame = text.get_bbox_patch().get_window_extent()
            assert 0 < frame.x0 < frame.x1 < figure.bbox.x1 and not frame.count_overlaps(frames), (
                text
            )
            frames.append(frame)
        plt.close(figure)


def test_with_no_kernel_there_is_only_a_still(shown, capsys):
    play(lambda ax, a, b: f"sum {a + b:g}", a=[1, 2, 3, 4, 5], b=[0.1, 0.2, 0.3])
    assert [ax.get_title() for ax in shown[0].axes] == [
        *("a = 1\nsum 1.2", "a = 3\nsum 3.2", "a = 5\nsum 5.2"),
        *("b = 0.1\nsum 3.1", "b = 0.2\nsum 3.2", "b = 0.3\nsum 3.3"),
    ]
    assert capsys.readouterr().out == ""


@contextmanager
def kernel(folder):
    manager, client = start_new_kernel(cwd=str(folder))
    try:
        execute(client, "%matplotlib inline")
        yield client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def replies(client, request):
    """What the kernel publishes until it has finished with a request."""
    messages = []
    while not messages or messages[-1]["content"].get("execution_state") != "idle":
        message = client.get_iopub_msg(timeout=300)
        assert message["msg_type"] != "error", message["content"]
        if message["parent_header"].get("msg_id") == request:
            messages.append(message)
    return messages


def execute(client, code):
    return replies(client, client.execute(code))


def check_sliders(client, messages):
    """Move each slider that a cell opened through its values, by the messages a browser sends."""
    opened = [m["content"] for m in messages if m["msg_type"] == "comm_open"]
    states = {widget["comm_id"]: widget["data"]["state"] for widget in opened}
    (picture,) = [key for key, state in states.items() if state["_model_name"] == "ImageModel"]
    sliders = {key: state for key, state in states.items() if "_options_labels" in state}
    for key, state in sliders.items():
        drawn = set()
        for index in range(len(state["_options_labels"])):
            data = {"method": "update", "state": {"index": index}, "buffer_paths": []}
            request = client.session.msg("comm_msg", {"comm_id": key, "data": data})
            client.shell_channel.send(request)
            answers = replies(client, request["header"]["msg_id"])
            drawn |= {
                bytes(m["buffers"][0]) for m in answers if m["content"].get("comm_id") == picture
            }
        assert all(png.startswith(b"\x89PNG") for png in drawn)
        assert len(drawn) == len(state["_options_labels"]), state["description"]
    return [state["description"] for state in sliders.values()]


def kinds(messages):
    return [set(m["content"]["data"]) for m in messages if m["msg_type"] == "display_data"]


def test_a_live_slider_moves_the_picture_and_a_missing_library_is_named(tmp_path):
    with kernel(tmp_path) as client:
        messages = execute(client, LINE)
        still, live = kinds(messages)
        assert "image/png" in still and "application/vnd.jupyter.widget-view+json" in live
        assert check_sliders(client, messages) == ["slope", "shift"]

        messages = execute(client, f"import sys; sys.modules['ipywidgets'] = None\n{LINE}")
        assert kinds(messages) == [still]
        assert any("pip install ipywidgets" in m["content"].get("text", "") for m in messages)


def test_the_page_on_sliders_lists_every_chapter_that_has_one(pages, links):
    listing = pages["0_basics/05_sliders"]
    listed = {page.name for _, page, _ in links(listing, listing.text)}
    assert listed == {page.name for page in pages.values() if page.has_sliders} - {listing.name}


@pytest.mark.slow
def test_every_setting_of_every_slider_gives_its_own_picture(playable):
    last = max(i for i, code in enumerate(playable.code) if "\nplay(" in code)
    with kernel(playable.path.parent) as client:
        for code in playable.code[: last + 1]:
            messages = execute(client, code)
            if "\nplay(" in code:
                assert check_sliders(client, messages)
