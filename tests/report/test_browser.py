import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.report.examples import example
from tramscan.report.page import render_report

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
MARKUP = (
    "{}</title><script>hit=1</script><img src=x.png onerror='hit=1'>\"&lt; $\\a$ {{{{7*7}}}} 年齢"
)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.mark.parametrize(
    "decorate", ["{}", MARKUP, "<{}>&\x01]]>" + "W" * 300], ids=["plain", "markup", "long"]
)
def test_the_page_is_offline_inert_and_drawn(browser, tmp_path, decorate):
    path = tmp_path / "report.html"
    path.write_text(render_report(example(decorate=decorate)), encoding="utf-8")
    # Without the page's own policy, which would hide a name that had become markup.
    page = browser.new_page(bypass_csp=True, offline=True, viewport={"width": 1000, "height": 800})
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(path.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert complaints == []
    assert page.evaluate("[typeof hit, document.scripts.length]") == ["undefined", 0]
    assert page.evaluate("document.documentElement.scrollWidth") <= 1000
    if decorate == MARKUP:
        assert decorate.format("age") in page.locator(".headline").inner_text()
    images = page.locator("img").all()
    assert len(images) == 3
    for image in images:
        assert image.evaluate("image => image.naturalWidth") > 500  # 0 if the SVG is malformed
        assert image.bounding_box()["height"] > 100
