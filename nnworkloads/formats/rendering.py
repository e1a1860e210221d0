"""Fills a template from a package's `templates` folder. In HTML, every value stays text."""

from typing import Any

from nnworkloads.descriptors.findings import printable


def render(package: str, template: str, /, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template(template).render(values)
