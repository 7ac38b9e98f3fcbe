"""Opens pages in headless Chromium, and reads what they show."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support.servers import installing, must

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WIDE, PHONE, PAPER = ({"width": width, "height": 800} for width in (1200, 400, 680))
_ROWS = """table => [...table.querySelectorAll("tr")].map(row =>
    [...row.querySelectorAll("th, td.n")].map(cell => cell.textContent.trim()))"""
# Text and marks that lie outside the window, or outside a box that cuts or scrolls its content.
_OUT_OF_VIEW = """() => [...document.querySelectorAll("main *")].filter(node => {
    const box = node.getBoundingClientRect();
    if (!box.width || !node.checkVisibility({visibilityProperty: true}) || node.closest("svg")) return false;
    const isCut = getComputedStyle(node).overflowX !== "visible" || node.matches(".n");
    const overflows = isCut && !node.matches("select, input") && node.scrollWidth > node.clientWidth + 1;
    return overflows || box.left < 0 || box.right > document.documentElement.clientWidth;
}).map(node => node.outerHTML.slice(0, 120))"""


@contextmanager
def chromium_tab():
    """Yields a tab with a touch screen, and a list of all that it logs, throws or fetches."""
    with installing():  # apt allows one install at a time, and other tests install too
        if not shutil.which("chromium"):
            must(["apt-get", "update"])
            must(
                ["apt-get", "install", "-y", "--no-install-recommends", "chromium"],
                {"DEBIAN_FRONTEND": "noninteractive"},
            )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, problems = browser.new_page(offline=True, has_touch=True), []
        for event in ("console", "pageerror"):
            page.on(event, lambda problem: problems.append(str(problem)))
        page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
        yield page, problems


def number(text):
    return float(text.split("±")[0].strip("≥≤% ms").replace(",", ""))


def table_rows(page, table):
    """Returns each row as a dict by heading, with the row's own heading under `name`."""
    (_, *headings), *rows = page.locator(table).evaluate(_ROWS)
    return [dict(zip(["name", *headings], row, strict=len(row) > 1)) for row in rows]


def bar_rows(page, chart):
    """Returns each bar's label and figures."""
    rows = page.locator(f"{chart} .item").evaluate_all(
        "rows => rows.map(row => [...row.querySelectorAll('.label span, .n')].map(each => each.textContent))"
    )
    return [(label, *map(number, figures)) for label, *figures in rows]


def tip(page):
    """Returns the tip's title, and its figures."""
    assert page.locator("#tip").is_visible()
    return page.locator("#tip b").inner_text(), [
        number(text) for text in page.locator("#tip .n").all_inner_texts() if text
    ]


def out_of_view(page):
    return page.evaluate(_OUT_OF_VIEW)
