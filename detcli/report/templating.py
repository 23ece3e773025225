"""The Jinja set-up of the offline pages."""

import jinja2


def page_environment(package: str) -> jinja2.Environment:
    """For the `templates` of a package. Every value is escaped, so users' text stays text."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
