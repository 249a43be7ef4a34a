"""Filling the templates, which escape every value."""

from pathlib import Path

import jinja2

from rscount.support.palette import COLOURS


def write_page(template: str, path: Path, **values: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rscount", "reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["colours"] = COLOURS
    path.write_text(environment.get_template(template).render(values), "utf-8", "replace")
