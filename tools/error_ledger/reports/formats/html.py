"""Render a retro as a self-contained HTML file."""

from base64 import b64encode
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from error_ledger.core.hints import join_steps
from error_ledger.reports.formats import charts, labels, layout
from error_ledger.reports.models import Retro
from error_ledger.utils.text import format_single_line

MAX_BYTES = 1_900_000
_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def render_html(retro: Retro) -> str:
    """Render the page, truncating its lists until it is at most MAX_BYTES long."""
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"format_line": format_single_line, "format_number": "{:,}".format, "join_steps": join_steps}
    environment.globals |= {"charts": charts, "layout": layout, "labels": labels}
    script, style = ((_TEMPLATE_DIRECTORY / name).read_text("utf-8") for name in ("retro.js", "retro.css"))
    template = environment.get_template("retro.html")
    max_list_length = 2000
    while True:
        truncated_retro = replace(
            retro,
            groups=retro.groups[:max_list_length],
            clear_groups=retro.clear_groups[:max_list_length],
            top=replace(retro.top, problems=retro.top.problems[:max_list_length]),
        )
        page = template.render(
            retro=truncated_retro,
            script=script,
            style=style,
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        )
        if len(page.encode()) <= MAX_BYTES or not max_list_length:
            return page + "\n"
        longest = max(len(truncated_retro.groups), len(truncated_retro.clear_groups), len(truncated_retro.top.problems))
        max_list_length = longest * 2 // 3
