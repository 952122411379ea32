"""Self-contained HTML pages. Every value is escaped, and a page loads nothing from anywhere."""

from pathlib import Path

import jinja2


def render_page(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)
