"""The page of --html, in headless Chromium. One browser opens them all: it is slow to start."""
import html
import json
import re
import shutil
import urllib.parse
from pathlib import Path

import pytest
from fabric_tools import HOSTILE_NAME, SAMPLES, sample, save, synthetic
from harness import WIREUP

READER = Path(__file__).parent / "tools/read_pages.html"
# In a private network it runs as root, where its sandbox refuses to start.
CHROMIUM = ("chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run"
            " --disable-background-networking --disable-component-update --disable-sync"
            " --disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup --disable-extensions"
            " --allow-file-access-from-files --enable-logging=stderr --user-data-dir=profile")


def make_pages(place, directory):
    hostile = synthetic(9, slow=0)
    hostile["ranks"][0]["host"] = HOSTILE_NAME
    sources = {path.stem: [path] for path in SAMPLES.iterdir()}
    for name, result in ("hostile", hostile), ("large", synthetic(200, slow=0)):
        sources[name] = [save(directory, result, f"{name}.json"), "--rejudge"]
    place.run(WIREUP, "report", *sources["large"], "--abridge", "--json", "short.json", status=1)
    place.run(WIREUP, "check", "--no-such-option", "--json", "failed.json", status=2)
    sources.update(abridged=["short.json"], failed=["failed.json"])
    for name, words in sources.items():
        place.run(WIREUP, "report", *words, "--html", f"{name}.html", status=None)
    (directory / "broken.html").write_text("<p></p><script>mistake()</script>")
    return {name: f"{directory}/{name}.html" for name in [*sources, "broken"]}


@pytest.mark.unsanitized
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_every_page_draws_with_no_error_and_no_network(network, scratch):
    query = urllib.parse.urlencode(make_pages(network, scratch))
    browser = network.run(*CHROMIUM.split(), "--dump-dom", f"{READER.as_uri()}?{query}",
                          env={"HOME": scratch, "TMPDIR": scratch}, limit=180)
    # The broken page shows that an error would be seen. Chromium has pages of its own too.
    errors = [line for line in browser.err.splitlines()
              if "CONSOLE" in line and "source: chrome://" not in line]
    assert len(errors) == 1 and "broken.html" in errors[0]
    pages = json.loads(html.unescape(re.search('id="seen">(.*?)</pre>', browser.out, re.S)[1]))
    del pages["broken"]
    for name, page in pages.items():
        assert (page["ended"], page["first"], page["scripts"], page["fetched"]) == (
            True, "verdict", 1, 0), name

    assert "No fault found" in pages["check"]["headline"] and pages["check"]["maps"] == 1
    assert "Faults found" in pages["matrix"]["headline"] and pages["matrix"]["maps"] == 2
    assert "did not run to the end" in pages["failed"]["headline"]
    assert pages["matrix"]["findings"] == [each["text"] for each in sample("matrix")["findings"]]
    for name, title in [("lat", "Latency over size"), ("bw", "Bandwidth over size"),
                        ("bcast", "Bandwidth over size"), ("incast", "Total bandwidth"),
                        ("allreduce", "Bandwidth over size"),
                        ("mcast", "Loss of each receiver over time")]:
        assert title in pages[name]["titles"] and pages[name]["curves"], name

    as_text = re.sub("[^ -~]", "?", HOSTILE_NAME)
    assert as_text in pages["hostile"]["findings"][0] and as_text in pages["hostile"]["tips"][0]
    for name in "large", "abridged":
        whole, _, zoomed = pages[name]["tips"]
        assert "click to zoom in" in whole and re.match(r"n0 \(rank 0\) .*\nslow\n", zoomed), name
