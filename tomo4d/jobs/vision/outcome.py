"""What a vision job did, for a terminal and for a run's page."""

from pathlib import Path
from typing import Any, NamedTuple

_SIDE = 640
_MOST_LISTED = 20


class Outcome(NamedTuple):
    record: dict[str, Any]  # as in run.json

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        return self.record.get("scores", {})

    def _score_rows(self) -> list[list[str]]:
        names = dict.fromkeys(name for scores in self.scores.values() for name in scores)
        return [
            [name, *(f"{each[name]:.4g}" if name in each else "" for each in self.scores.values())]
            for name in names
        ]

    def _counts(self) -> str:
        used, skipped = self.record["used"], len(self.record["skipped"])
        return f"{used:,} input{'s' * (used != 1)}" + f", and {skipped:,} skipped" * bool(skipped)

    def in_words(self) -> str:
        if not self.scores:
            return f"Done with {self._counts()}. Wrote {self.record['settings']['out']}"
        rows = [["", *self.scores], *self._score_rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["   ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows]
        return "\n".join([*lines, f"Scored on {self._counts()}."])

    def key_numbers(self) -> list[dict[str, str]]:
        record = self.record
        rows = [
            ("Results", record["settings"]["out"]),
            ("Used", self._counts()),
            ("Device", record["device"]),
            ("Seconds", record["seconds"]),
            *(
                (f"{name}: {method}", f"{value:.4g}")
                for method, scores in self.scores.items()
                for name, value in scores.items()
            ),
            *(("Warning", text) for text in record.get("warnings", [])[:_MOST_LISTED]),
        ]
        return [{"what": what, "value": str(value)} for what, value in rows if value]

    def first_picture(self) -> str | None:
        """As a data URL."""
        if not (name := self.record.get("first_picture")):
            return None
        from tomo4d.io.vision.images import read_image
        from tomo4d.report.pictures import data_url

        picture = read_image(Path(self.record["settings"]["out"]) / name).picture
        picture.thumbnail((_SIDE, _SIDE))
        return data_url(picture)
