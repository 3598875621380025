"""Pages that need no other file. Users' text is escaped."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure


def render(template: str, title: str, **values: Any) -> str:
    pages = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    return pages.get_template(f"{template}.html.jinja").render(title=title, **values)


def embedded(figure: Figure) -> str:
    figure.savefig(png := io.BytesIO(), format="png")
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
