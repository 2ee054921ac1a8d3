"""Settings in a YAML file."""

import re
from pathlib import Path
from typing import Any

import yaml

from tomo4d.errors import InputError
from tomo4d.settings.site import Site

MAX_BYTES = 1_000_000


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, for the settings to interpret: YAML reads `rows: 10:20` as 620."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        names = [
            str(key.value).strip().lstrip("-").replace("-", "_").lower() for key, _ in node.value
        ]
        if twice := [name for name in names if names.count(name) > 1]:
            raise yaml.YAMLError(f"'{twice[0]}' is set twice")
        return dict(
            zip(names, (self.construct_object(value) for _, value in node.value), strict=True)
        )

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("a value that starts with * must be in quotes")
        return super().compose_node(parent, index)


def read_config(path: Path) -> dict[str, Any]:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is not a settings file: it is missing, or over 1 MB.")
    lines = (
        path.read_text(encoding="utf-8-sig", errors="replace")
        .replace("\xa0", " ")
        .expandtabs(2)
        .splitlines()
    )
    first = next((n for n, line in enumerate(lines) if line.strip()), 0)
    if lines and not any(mark in lines[first] for mark in (":", "=", "---", "{")):
        lines[first] = ""  # a title
    try:
        content = yaml.load("\n".join(lines), _TextLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}"
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold one 'name: value' on each line.")
    return {
        name: value for name, value in content.items() if value not in ("", "~", "null", "None")
    }


def read_site(path: str | None) -> Site:
    values = read_config(Path(path).expanduser()) if path else {}
    try:
        return Site.checked(values)
    except InputError as error:  # These are keys in a file, not options.
        keys = re.sub(r"(^|\. )--", r"\1", str(error))
        raise InputError(f"In the site file {path}: {keys}") from None
