"""The tutorial runs in a real kernel, and each cell displays the expected output exactly once."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.ipynb"
EXTRA_CELLS = [
    "figure = plots.path(windy)",
    "plots.policy(windy)\nplots.values(windy)",
]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Each code cell's outputs, keyed by its source."""
    notebook = nbformat.read(TUTORIAL, as_version=4)
    notebook.cells += map(nbformat.v4.new_code_cell, EXTRA_CELLS)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MPLBACKEND")
        NotebookClient(
            notebook, timeout=600, resources={"metadata": {"path": tmp_path_factory.mktemp("run")}}
        ).execute()
    return {cell.source: cell.outputs for cell in notebook.cells if cell.cell_type == "code"}


def get_displays(outputs, source_suffix, mime_type):
    return [
        output.data[mime_type]
        for code in outputs
        if code.endswith(source_suffix)
        for output in outputs[code]
        if "data" in output
    ]


@pytest.mark.slow
def test_tutorial_outputs(outputs):
    assert [output.text for cell in outputs.values() for output in cell if output.get("name") == "stderr"] == []
    for code, cell in outputs.items():
        last_line = code.splitlines()[-1]
        if last_line.startswith("plots.") and not last_line.startswith("plots.episode(") and code not in EXTRA_CELLS:
            assert ["image/png" in output.data for output in cell] == [True], code
        assert all(len(output.data["text/plain"]) < 2000 for output in cell if "data" in output), code

    incorrect, correct = get_displays(outputs, "gamma=1, epsilon=0.1)", "text/plain")
    assert ("2 problems" in incorrect, "sampled again" in incorrect, "time limit" in incorrect) == (True, True, True)
    assert correct.startswith("The updates follow SARSA. No problem")
    assert ["<iframe" in page for page in get_displays(outputs, "**book)", "text/html")] == [True, True]
    assert "image/gif" in get_displays(outputs, "episode(moving, deep)", "text/html")[0]
    assert all(word in get_displays(outputs, "\ndeep", "text/html")[0] for word in ("learning rate", "phase 0 of 16"))
    assert "<td>dqn</td>" in get_displays(outputs, "\ncomparison", "text/html")[0]

    assert len(get_displays(outputs, EXTRA_CELLS[0], "image/png")) == 1
    assert [text.split()[-2] for text in get_displays(outputs, EXTRA_CELLS[1], "text/plain")] == ["1", "1"]
    assert [output.output_type for output in outputs[EXTRA_CELLS[1]]] == ["display_data", "execute_result"]
