"""Command-line options, derived from a settings model."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from click.core import ParameterSource

from tomo4d.settings.base import Settings
from tomo4d.settings.compute import ComputeSettings

_METAVARS = {
    "out": "OUT",
    "reference": "SCAN",
    "rows": "A:B",
    "roi": "Z0:Z1,Y0:Y1,X0:X1",
    "frames": "A:B:STEP",
    "angles": "FIRST:LAST|FILE",
    "reference_angles": "FIRST:LAST|FILE",
    "flats": "GLOB",
    "darks": "GLOB",
    "labels": "VOLUME",
    "class_names": "A,B,...",
    "center": "C",
    "reference_center": "C",
    "scratch": "DIR",
    "datasets": "ROLE=PATH,...",
    "paganin": "DELTA/BETA",
    "cluster": "local|slurm|ADDRESS",
    "model": "MODEL",
    "reference_shift": "Z,Y,X",
    "drift": "Z,Y,X",
    "clean": "VOLUME",
    "truth": "VOLUME",
    "baseline": "VOLUME",
    "site": "FILE",
    "pattern": "GLOB",
    "marker": "ENDING",
    "host": "HOST",
    "keep": "WHAT,...",
    "confidence": "VOLUME",
}
_REPEATED = ("reference", "question")


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _parameters(model: type[Settings]) -> Iterator[click.Parameter]:
    """Values stay text here: the model parses them, as it does those from YAML and Prefect."""
    for name in sorted(
        model.model_fields, key=lambda name: (name != "out", name in ComputeSettings.model_fields)
    ):
        field = model.model_fields[name]
        flag = "--" + name.replace("_", "-")
        shown = field.default not in (None, [], {}, (0, 0, 0)) and not field.is_required()
        default = ",".join(field.default) if isinstance(field.default, list) else field.default
        text = f"{field.description}  [default: {default}]" if shown else field.description
        many = get_origin(field.annotation) is list
        if name in model.arguments:
            metavar = model.arguments[name] + "..." * many
            yield click.Argument([name], nargs=-1 if many else 1, required=False, metavar=metavar)
        elif field.annotation is bool:
            yield click.Option(
                [f"{flag}/--no-{flag[2:]}" if field.default else flag],
                is_flag=True,
                help=field.description,
            )
        else:
            metavar = (
                "N"
                if field.annotation is int
                else (_METAVARS | model.metavars).get(name)
                or "|".join(_choices(field.annotation))
                or "N"
            )
            flags = ["-o", flag] if name == "out" else [flag]
            yield click.Option(flags, metavar=metavar, multiple=name in _REPEATED, help=text)
    yield click.Option(
        ["--config"], metavar="FILE.yaml", help="Settings from a file. Options given here win."
    )


def command(
    model: type[Settings], *extra: click.Parameter
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command from a function that takes the settings, and any `extra` options by name."""

    def decorate(function: Callable[..., None]) -> click.Command:
        def invoke(**values: Any) -> None:
            context = click.get_current_context()
            given = {
                n: v
                for n, v in values.items()
                if context.get_parameter_source(n) is ParameterSource.COMMANDLINE and v != ()
            }
            if config := given.pop("config", None):
                from tomo4d.io.config import read_config

                given = read_config(Path(config).expanduser()) | given
            others = {
                p.name: p.type_cast_value(context, given.pop(p.name, None)) for p in extra if p.name
            }
            function(model.checked(given), **others)

        parameters = [*_parameters(model), *extra]
        return click.Command(
            function.__name__,
            callback=invoke,
            params=parameters,
            help=function.__doc__,
            no_args_is_help=bool(model.arguments.keys() & model.model_fields)
            and function.__name__ != "run",
        )

    return decorate
