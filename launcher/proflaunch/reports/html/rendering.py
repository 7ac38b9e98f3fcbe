"""Fills a template with its style and scripts, to make a page that loads no other file.

The charts are HTML and SVG, with no library. uPlot and Chart.js, the small ones, draw on a canvas of a fixed size: it
must be redrawn for paper and for a dark theme, and has no keyboard support. Ours are sized in percent, by the browser.
"""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2
import msgspec

from proflaunch.analysis.run.wording import upper_first

_TEMPLATES = Path(__file__).with_name("templates")


def render(template: str, scripts: Sequence[str] = (), **values: object) -> bytes:
    script = "\n".join(map(_read, scripts))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = _environment().get_template(template)
    text = page.render(style=_read("page.css"), script=script, script_hash=script_hash, **values)
    return text.encode(errors="replace")  # a folder's name may not be valid UTF-8


def _read(name: str) -> str:
    return (_TEMPLATES / name).read_text("utf-8")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_function"] = lambda value, **_options: msgspec.json.encode(value).decode()
    environment.filters["upper_first"] = upper_first
    return environment
