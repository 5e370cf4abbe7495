"""A MkDocs hook that writes the settings reference from the settings model."""

from napari_fcm.core.methods import METHODS
from napari_fcm.core.presets import PRESETS
from napari_fcm.core.settings import Settings, choices_of

_SIGNS = {"gt": ">", "ge": "≥", "le": "≤"}


def _row(name, field):
    limits = [
        f"{sign} {getattr(rule, key)}"
        for rule in field.metadata
        for key, sign in _SIGNS.items()
        if hasattr(rule, key)
    ]
    values = ", ".join(choices_of(name) or limits)
    return f"| `{name}` | `{field.default!r}` | {values} | {field.description} |"


def _defaults(named):
    rows = (
        f"| `{name}` | {', '.join(f'`{key}={value!r}`' for key, value in values.items())} |"
        for name, values in named
        if values
    )
    return "\n".join(["| Name | Sets |", "|---|---|", *rows])


def on_page_markdown(markdown, **_):
    rows = (_row(name, field) for name, field in Settings.model_fields.items())
    tables = {
        "settings": "\n".join(
            ["| Setting | Default | Values | Meaning |", "|---|---|---|---|", *rows]
        ),
        "presets": _defaults(PRESETS.items()),
        "methods": _defaults((name, method.defaults) for name, method in METHODS.items()),
    }
    for name, table in tables.items():
        markdown = markdown.replace(f"<!-- {name} -->", table)
    return markdown
