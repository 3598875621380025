"""Pages that need no other file. Users' text is escaped."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from jaxeu.report.drawing import png


def render(template: str, title: str, **values: Any) -> str:
    pages = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    return pages.get_template(f"{template}.html.jinja").render(title=title, **values)


def embedded(figure: Figure) -> str:
    return f"data:image/png;base64,{base64.b64encode(png(figure)).decode()}"
