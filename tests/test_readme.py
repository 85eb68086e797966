"""The README's path from a folder of photos to an exported tagger, and the manual's programs for it."""

import re
import shlex
import shutil
import subprocess
import urllib.request

from carving import api
from carving.data.keywords import keywords_of
from tests.support import CARVE, ROOT, page_text, read_csv


def test_every_command_of_the_short_path(landscapes, tiny_best, carve, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = landscapes.tables["train"]
    for row in read_csv(table):
        (folder := tmp_path / "photos" / row["labels"]).mkdir(parents=True, exist_ok=True)
        photo = shutil.copy(table.parent / row["image"], folder)
    (tmp_path / "new-photos").mkdir()
    shutil.copy(photo, "new-photos/a.jpg")

    section = (ROOT / "README.md").read_text().partition("## Get the best tagger")[2]
    lines = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].splitlines()
    for line in [*lines, re.search(r"`(carve predict --names.*?)`", section)[1] + " --net best"]:
        words = [tiny_best if word == "best" else word for word in shlex.split(line, comments=True)[1:]]
        if words[0] != "review":
            carve(*words)
            continue
        with subprocess.Popen([*CARVE, *words, "--no-browser"], stdout=subprocess.PIPE, text=True) as server:
            try:
                with urllib.request.urlopen(server.stdout.readline().split()[-1]) as page:
                    assert b"<title>Review" in page.read()
            finally:
                server.terminate()
    scores, said = api.evaluate("runs/photos"), page_text(tmp_path / "runs/photos/report/index.html")
    assert f"Given labels found {100 * scores.pooled_recall:.1f}%" in said
    assert "Precision at K" not in said  # with one label for each photo, nothing shows a tag to be wrong
    (tags,) = api.predict("runs/photos", "new-photos", xmp=True).tags().values()
    assert {path[-1] for path in keywords_of(tmp_path / "new-photos/a.jpg").ours} == set(tags)

    printed = []
    for program in re.findall(r"```python\n(.*?)```", (ROOT / "docs/shipping.md").read_text(), re.DOTALL):
        exec(program, {})
        printed.append(set(re.findall(r"'(\w[\w -]*)'[],:]", capsys.readouterr().out)))
    assert printed[0] == printed[1] != set()
