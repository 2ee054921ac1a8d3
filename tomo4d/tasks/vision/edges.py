"""`edges`: a thin map of boundaries, as large as the image."""

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from scipy import ndimage

from tomo4d.errors import InputError
from tomo4d.io.vision.finding import is_called_gt
from tomo4d.io.vision.images import Frame, read_levels
from tomo4d.kernels.arrays import batches
from tomo4d.kernels.vision import edges
from tomo4d.report.vision import traced
from tomo4d.tasks.vision.gathering import Gathering, Item
from tomo4d.tasks.vision.slices import Slice
from tomo4d.tasks.vision.task import Prediction, Row, Task
from tomo4d.tasks.vision.views import Variation

if TYPE_CHECKING:
    from tomo4d.tasks.vision.school import School

_TILE, _HALO = 1024, 128  # Both are multiples of the encoder's strides.
_UNSEEN = 3  # One point in so many is kept for the second round.
_THRESHOLD_IMAGES = 24
_FEATURE_BYTES = 2 * 2000  # of a point, with a wide encoder
_COUNTS = "found", "right", "true", "recalled"
_CANNY = "best Canny"


def _tiles(shape: tuple[int, ...]) -> Iterator[tuple[tuple[slice, ...], ...]]:
    """Each tile's place, its place with a halo, and its place within that."""
    for place in product(*(batches(side, _TILE) for side in shape)):
        wide = tuple(slice(max(part.start - _HALO, 0), part.stop + _HALO) for part in place)
        within = (
            slice(p.start - w.start, p.stop - w.start) for p, w in zip(place, wide, strict=True)
        )
        yield place, wide, tuple(within)


def _retoned(random: np.random.Generator) -> np.ndarray:
    """What each 8-bit level becomes, at another gamma and a lower contrast."""
    gamma, contrast = np.exp(random.uniform(-0.4, 0.4)), random.uniform(0.5, 1)
    tones = contrast * np.linspace(0, 1, 256) ** gamma + (1 - contrast) * random.random()
    return tones.astype(np.float32)


def _planes(colours: np.ndarray) -> np.ndarray:
    return np.moveaxis(colours, -1, 0) / np.float32(255)


class Edges(Task):
    name = "edges"
    modules = ("cv2",)
    block_images = 8
    variation = Variation(most=8, turns=True, in_all=96)

    def network_class(self) -> Any:
        from tomo4d.models.vision.edges import EdgeNet

        return EdgeNet

    def gather_truths(self, found: Gathering) -> None:
        found.masks(lambda item: isinstance(item.source, Slice) and bool(item.source.series.labels))

    def _lines(self, item: Item, frame: Frame) -> np.ndarray:
        """With strengths from 0 to 1."""
        if not item.mask:
            assert isinstance(item.source, Slice)
            return edges.outlines(item.source.labels()).astype(np.float32)
        levels = read_levels(item.mask, frame.shape)
        if not is_called_gt(item.mask, item.path):
            return edges.outlines(levels).astype(np.float32)
        strength = np.abs(levels - np.float32(np.median(levels)))  # Lines may be dark on white.
        if 2 * ndimage.minimum_filter(strength > 0, 5).sum() > np.count_nonzero(strength):
            raise InputError(
                f"{item.mask} shows filled regions, not lines. Put regions in masks/, and their"
                " outlines are the boundaries."
            )
        return strength / max(strength.max(), 1e-6)

    def scratch_bytes(self, images: int) -> int:
        return self.settings.points * _FEATURE_BYTES

    def _points(self, network: Any, item: Item, copies: int, count: int, seed: int) -> list[Any]:
        """The features and labels of `count` points in each of several views."""
        frame, random = item.source.image(), np.random.default_rng([self.settings.seed, seed])
        both = [
            np.moveaxis(np.asarray(frame.picture), -1, 0),
            edges.softened(self._lines(item, frame))[None],
        ]
        parts = []
        for number in random.permutation(8)[:copies]:
            colours, (labels,) = self.view(both, number, [seed])
            tones = _retoned(random)
            colours = colours[random.permutation(3)]
            rows, columns = np.divmod(edges.balanced(labels, count, random), labels.shape[1])
            for (down, along), wide, _ in _tiles(labels.shape):
                own = (rows // _TILE == down.start // _TILE) & (
                    columns // _TILE == along.start // _TILE
                )
                if own.any():
                    at = rows[own] - wide[0].start, columns[own] - wide[1].start
                    features = network.at_points(tones[colours[:, *wide]], *at)
                    parts.append([features, labels[rows[own], columns[own]]])
        return parts

    def fit(self, school: School) -> Any:
        from tomo4d.models.vision.edges import PointLesson

        settings, items = self.settings, school.share.items
        network = school.built(lambda: self.untrained(self.encoder_folder))
        copies = self.variation.count(len(items))
        count = max(settings.points // (copies * len(items)), 4)
        shelf, used = school.shelf(count * copies * len(items)), list[Item]()
        for item, parts in school.each(
            lambda i: self._points(network, i, copies, count, len(used))
        ):
            used.append(item)
            for part in parts:
                shelf.add(part)
        features, labels = shelf.columns
        if not (labels > 0.5).any():
            raise InputError("None of the images has a boundary to learn from.")
        random = np.random.default_rng(settings.seed)
        unseen, rows = np.split(random.permutation(shelf.count), [shelf.count // _UNSEEN])
        school.teach(
            first := PointLesson(network, features, labels, rows), settings.steps // 2, 0, 0.5
        )
        rows = np.concatenate([rows, first.mined(unseen, random)])
        school.teach(PointLesson(network, features, labels, rows), settings.steps // 2, 0.5, 1)
        counts = sum(
            edges.Truth(self._lines(item, frame) > 0).counts_by_level(self._levels(network, frame))
            for item in used[:: -(-len(used) // _THRESHOLD_IMAGES)]
            for frame in [item.source.image()]
        )
        network.threshold.fill_(edges.f_precision_recall(np.array(counts))[0].argmax())
        return network

    def _levels(self, network: Any, frame: Frame) -> np.ndarray:
        """The encoder's strides leave a pattern in a map. That of the upturned image evens it out."""
        colours, strength = np.asarray(frame.picture), np.zeros(frame.shape, np.float32)
        for way in 1, -1:
            seen, total = colours[::way, ::way], strength[::way, ::way]
            for place, wide, within in _tiles(frame.shape):
                total[place] += network.infer(_planes(seen[wide]))["map"][within] / 2
        return (255 * edges.thinned(strength) + 0.5).astype(np.uint8)

    def _found(self, frame: Frame) -> np.ndarray:
        levels = self._levels(self.network, frame)
        return levels * (levels > self.network.threshold.item())

    def predict(self, item: Item, frame: Frame) -> Prediction:
        levels = self._found(frame)
        facts = {
            "edge_pixels": int(np.count_nonzero(levels)),
            "edge_share": round(np.count_nonzero(levels) / levels.size, 5),
            "threshold": round(self.network.threshold.item() / 255, 4),
        }
        return Prediction(Image.fromarray(levels), facts, traced(frame.picture, levels > 0))

    def score(self, item: Item, frame: Frame) -> list[Row]:
        truth = edges.Truth(self._lines(item, frame) > 0)
        own = dict(zip(_COUNTS, truth.counts(self._found(frame) > 0).tolist(), strict=True))
        tried = {
            name: truth.counts(found).tolist()
            for name, found in edges.cannys(np.asarray(frame.picture))
        }
        return [{"method": self.name, **own}, {"method": _CANNY, "tried": tried}]

    def with_baselines(self, rows: list[Row]) -> list[Row]:
        """Canny gets the one setting that is best on these very images."""
        tried = [row["tried"] for row in rows if "tried" in row]
        totals = np.sum([list(each.values()) for each in tried], axis=0)
        best = list(tried[0])[edges.f_precision_recall(totals)[0].argmax()]
        for row in rows:
            if each := row.pop("tried", None):
                row |= dict(zip(_COUNTS, each[best], strict=True), setting=best)
        return rows

    def summary(self, rows: list[Row]) -> dict[str, float]:
        counts = np.sum([[row[name] for name in _COUNTS] for row in rows], axis=0)
        scores = edges.f_precision_recall(counts).tolist()
        return dict(zip(("f_measure", "precision", "recall"), scores, strict=True))


TASK = Edges
