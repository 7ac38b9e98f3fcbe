import pytest

from support.browser import WIDE, chromium_tab


@pytest.fixture(scope="module")
def tab():
    with chromium_tab() as opened:
        yield opened


@pytest.fixture
def show(tab, tmp_path):
    """Opens a file or a page's bytes, and fails the test if the page logs, throws or fetches anything."""
    page, problems = tab

    def opened(source, size=WIDE, media="screen"):
        if isinstance(source, bytes):
            (path := tmp_path / f"page_{len(list(tmp_path.glob('page_*')))}.html").write_bytes(source)
        page.set_viewport_size(size)
        page.emulate_media(media=media)
        page.goto((path if isinstance(source, bytes) else source).as_uri())
        return page

    problems.clear()
    yield opened
    page.goto("about:blank")
    assert problems == []
