import shutil

import pytest

from mtml_flows.report import write_report

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH"),
]
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def report(run_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    return write_report(run_store, folder / "page.html", export=folder)


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, report):
    """The open report. It must ask for nothing else and log nothing."""
    page, events = browser.new_page(offline=True), []
    page.set_default_timeout(120_000)
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(report.as_uri())
    yield page
    assert [event for event in events if not event.startswith("data:")] == [report.as_uri()]
    page.close()


def test_every_section_is_there_and_its_figures_are_drawn(page):
    headings = page.locator("h2").all_inner_texts()
    assert {"Error", "Paired tests", "Tuning", "Convergence", "Geometry preservation"} <= set(
        headings
    )
    boxes = [figure.bounding_box() for figure in page.locator("section > figure svg").all()]
    assert len(boxes) == 6
    assert all(box["width"] > 400 and box["height"] > 100 for box in boxes)
    page.get_by_role("link", name="Convergence").click()
    sync_api.expect(page.get_by_role("heading", name="Convergence")).to_be_in_viewport(
        timeout=60_000
    )


def test_users_names_appear_as_text(page, awkward_names):
    assert page.title() == page.locator("h1").inner_text() == "<b>sites</b>"
    assert page.locator("#sites-sharing-20 td:first-child").all_inner_texts() == sorted(
        awkward_names
    )
    assert page.locator("img, script, b").count() == 0


def test_a_folded_table_opens_and_downloads(page, report):
    table = page.locator("#sites-paired-tests-40")
    assert not table.is_visible()
    page.locator("details", has=table).locator("summary").click()
    with page.expect_download() as download:
        table.get_by_role("link", name="LaTeX").click()
    exported = report.with_name(download.value.suggested_filename)
    assert download.value.path().read_bytes() == exported.read_bytes()


def test_the_page_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    curves = page.locator("section > .row svg").all()
    assert len(curves) == 3 and all(300 < svg.bounding_box()["width"] < 390 for svg in curves)
