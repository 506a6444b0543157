"""The norms, assess and change commands, from files to pages."""

import pandas as pd
import pytest
from click.testing import CliRunner

from skdsf.cli import main

pytestmark = [pytest.mark.compiled, pytest.mark.usefixtures("no_saved_figures")]


def run_command(*arguments, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == exit_code, (result.output, result.exception)
    return result.output


def test_assess_writes_row_and_page_for_each_scan(faces, paths, tmp_path, tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    table = pd.DataFrame({"file": [path.name for path in paths], "age": faces.age})
    table.assign(subject=range(12)).to_csv(work / "controls.csv", index=False)
    model, output = work / "norms.skdsf", work / "out"
    run_command(
        "norms", tmp_path, "--labels", work / "controls.csv", "--model", "age", "--out", model
    )

    table[:3].assign(age=[faces.age[0], 99, "<i>"]).to_csv(work / "people.csv", index=False)
    options = "--labels", work / "people.csv", "--out", output
    run_command("assess", model, *paths[:4], *options)
    result = pd.read_csv(output / "assessment.csv")
    assert result["shape_percentile"].notna().tolist() == [True, False, False, False]
    assert result["note"][1:].str.contains("No figures: age is").all()
    pages = [(output / page).read_text("utf-8") for page in result["page"]]
    assert ["nose width" in page for page in pages] == [True, False, False, False]
    assert all("not a diagnosis" in page for page in pages)
    assert "&lt;i&gt;" in pages[2]
    assert paths[1].name not in pages[0]

    assert "--force" in run_command("assess", model, paths[1], *options, exit_code=1)
    run_command("assess", model, paths[1], *options, "--force")
    assert [path.name for path in (output / "assessments").iterdir()] == ["face1.html"]


def test_change_writes_tables_and_rejects_two_people(paths, tmp_path_factory):
    output = tmp_path_factory.mktemp("work")
    assert "--same-person" in run_command("change", *paths[:2], "--out", output, exit_code=1)
    assert not list(output.iterdir())
    run_command("change", paths[0], paths[0], "--superimpose-on", "forehead,nose", "--out", output)
    assert list(pd.read_csv(output / "map.csv"))[:5] == ["x", "y", "z", "change_mm", "measured"]
    face = pd.read_csv(output / "regions.csv").iloc[0]
    assert (face["region"], face["volume_ml"]) == ("face", pytest.approx(0, abs=0.01))
    page = (output / "change.html").read_text("utf-8")
    assert "No change" in page
    assert "the forehead and nose" in page
