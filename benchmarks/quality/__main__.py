from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.quality import curves, real, simulated, textures, thesis

PARTS = {
    part.__name__: part
    for part in (
        *(simulated.volumes, simulated.labels, simulated.rock, simulated.brief_pore),
        *(thesis.pipeline, thesis.inference, thesis.udnn),
        *(curves.pores, curves.crack, curves.bubbles),
        *(real.foam, real.cells, real.projections),
        *(textures.unchanged, textures.sparse),
    )
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--keep", type=Path, help="A folder for the scans and results, to look at afterwards."
)
def main(parts, keep):
    with TemporaryDirectory() as folder:
        for name in parts or PARTS:
            click.echo(f"\n{name}: {PARTS[name].__doc__}")
            PARTS[name](keep or Path(folder))


main()
