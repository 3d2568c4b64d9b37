"""The templates. They escape every value, so users' and models' text stays text."""

from functools import cache
from typing import Any

import jinja2

ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("hijack_audit.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
ENVIRONMENT.filters.update(percent="{:.0%}".format, zip=zip)


@cache
def macros(name: str) -> Any:
    """A template's macros, as functions that return markup."""
    return ENVIRONMENT.get_template(f"{name}.html").module
