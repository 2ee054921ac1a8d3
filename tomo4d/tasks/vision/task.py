"""What a vision task supplies. Finding files, blocks, training and saving are done for it."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image

from tomo4d.cluster import device
from tomo4d.cluster.executor import require_extra
from tomo4d.io import model_card
from tomo4d.io.files import digest
from tomo4d.io.model_card import VisionCard
from tomo4d.io.vision.encoders import SMALL, find_encoder
from tomo4d.io.vision.finding import plain_path
from tomo4d.io.vision.images import Frame
from tomo4d.tasks.vision.gathering import Gathering, Item
from tomo4d.tasks.vision.views import Variation, network_shape, planes

if TYPE_CHECKING:
    from tomo4d.tasks.vision.school import School

Row = dict[str, Any]  # of scores: `method`, and the task's own columns
_NOT_RESULTS = {
    "data",
    "inputs",
    "out",
    "device",
    "engine",
    "cluster",
    "site",
    "scratch",
    "overwrite",
}
_PATHS = {"model", "encoder", "depth_model", "pretrained", "camera", "marks", "depth", "questions"}
_PIXEL_BYTES = 32  # of a view with its targets, plain or encoded
_loaded: dict[tuple[str, str], Any] = {}
_loading = threading.Lock()


class Prediction(NamedTuple):
    picture: Image.Image  # the full-size map, where the task has one
    facts: dict[str, Any]
    overlay: Image.Image | None = None
    maps: tuple[Image.Image, ...] = ()  # further ones, in the order of the task's `map_names`
    flow: np.ndarray | None = None


def filled(rows: list[Row]) -> list[Row]:
    """Each with every column."""
    names = dict.fromkeys(name for row in rows for name in row)
    return [{name: row.get(name) for name in names} for row in rows]


class Task(ABC):
    """`gather_*` and `plan` run where the command does. It is then sent to the workers for the rest."""

    name: ClassVar[str]
    version: ClassVar[int] = 1  # Raise it whenever results change.
    learns_from_videos: ClassVar[bool] = False
    map_names: ClassVar[tuple[str, ...]] = ()  # Each is written as NAME.MAP.png.
    block_images: ClassVar[int] = 64
    result_bytes: ClassVar[int] = 200_000  # of each of a prediction's files, roughly
    modules: ClassVar[tuple[str, ...]] = ()  # of the `vision` extra, besides an encoder's
    variation = Variation()

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        model = getattr(settings, "model", None)
        self.folder = model_card.model_folder(model) if model else None
        self._card = self.folder and model_card.read_vision_card(self.folder, self.model_task())
        self.encoder_folder: Path | None = None
        saved = self._card and self._card.architecture.encoder
        encoder = saved.architecture if saved else getattr(settings, "encoder", SMALL)
        for module in self.modules + ("timm",) * (encoder != SMALL):
            require_extra(module, "vision", f"`tomo4d vision {self.name}`")
        self._weights = model_card.weights_digest(self.folder) if self.folder else ""

    def model_task(self) -> str:
        return self.name

    @property
    def card(self) -> VisionCard:
        assert self._card
        return self._card

    @property
    def options(self) -> dict[str, Any]:
        """Of its network."""
        return self.card.architecture.options

    @property
    def classes(self) -> list[str]:
        return [each.name for each in self.card.classes]

    @property
    def choices(self) -> dict[str, Any]:
        """The settings that results depend on. The files among them have keys of their own."""
        return self.settings.model_dump(exclude=_NOT_RESULTS | _PATHS)

    @property
    def key(self) -> str:
        card = self._card and self._card.model_dump()
        return digest(self.name, self.version, self.choices, self._weights, card)

    def gather_inputs(self, found: Gathering) -> None:  # noqa: B027
        """Attach what `predict` needs besides the image."""

    @abstractmethod
    def gather_truths(self, found: Gathering) -> None:
        """Attach what `score` needs."""

    def gather_lessons(self, found: Gathering) -> None:
        """Attach what `targets` needs."""
        self.gather_truths(found)

    def plan(self, found: Gathering) -> None:
        """Describe the model that is to be trained."""
        self.draft()

    def draft(
        self, names: Iterable[str] = (), conditions: dict[str, float] | None = None, **options: Any
    ) -> None:
        """`names` are those of its classes, and `options` the arguments of its network."""
        settings, encoder = self.settings, None
        if hasattr(settings, "encoder"):
            self.encoder_folder, encoder = find_encoder(settings.encoder)
        self._card = VisionCard(
            task=self.model_task(),
            architecture=model_card.VisionArchitecture(encoder=encoder, options=options),
            preprocessing=model_card.VisionPreprocessing(size=getattr(settings, "size", None)),
            classes=[model_card.LabelClass(value=n, name=name) for n, name in enumerate(names)],
            trained_on=model_card.VisionTrainedOn(
                data=plain_path(settings.data).name,
                settings=self.choices,
                conditions=conditions or {},
            ),
        )

    @abstractmethod
    def network_class(self) -> Any:
        """Imported on use, since torch takes seconds."""

    def untrained(self, pretrained: Path | None = None) -> Any:
        shape = self.card.architecture
        if not shape.encoder:
            return self.network_class()(**shape.options)
        from tomo4d.models.vision.encoder import Encoder

        described = shape.encoder.model_dump(exclude={"source", "fingerprint"})
        kind = self.network_class()
        encoder = Encoder(**described, pretrained=pretrained, coarsest=kind.coarsest)
        return kind(encoder, **shape.options)

    @property
    def network(self) -> Any:
        """The saved one, which a worker loads once."""
        from tomo4d.io.model_weights import load_weights

        assert self.folder
        with _loading:
            if (key := (self._weights, device.current())) not in _loaded:
                network = load_weights(self.untrained(), self.folder / model_card.WEIGHTS)
                _loaded.clear()
                _loaded[key] = network.to(device.current())
            return _loaded[key]

    def shape_for(self, aspect: float) -> tuple[int, int]:
        return network_shape(self.card.preprocessing.size or 0, aspect)

    def planes(self, item: Item, frame: Frame, shape: tuple[int, int]) -> np.ndarray:
        """What the network is given."""
        return planes(frame.picture, shape)

    def prepared(self, planes: np.ndarray) -> np.ndarray:
        """Whatever is made of the planes after they have been varied for training."""
        return planes

    def outputs(self, item: Item, frame: Frame) -> dict[str, np.ndarray]:
        shape = self.shape_for(frame.picture.width / frame.picture.height)
        return self.network.infer(self.prepared(self.planes(item, frame, shape)))

    def classified(self, outputs: dict[str, np.ndarray]) -> dict[str, Any]:
        if not self.classes:
            return {}
        chances = np.exp(outputs["classes"].astype(float)).round(4)
        return {
            "class": self.classes[outputs["classes"].argmax()],
            "probabilities": dict(zip(self.classes, chances.tolist(), strict=True)),
        }

    def targets(self, item: Item, frame: Frame, shape: tuple[int, int]) -> list[np.ndarray]:
        """What the network's loss takes: maps as (channel, *shape), and single numbers."""
        raise NotImplementedError

    def examples(self, item: Item, shape: tuple[int, int], most: int) -> list[list[np.ndarray]]:
        """The planes and targets of each. A clip may give up to `most`."""
        frame = item.source.image()
        return [[self.planes(item, frame, shape), *self.targets(item, frame, shape)]]

    def view(self, arrays: list[np.ndarray], number: int, seed: list[int]) -> list[np.ndarray]:
        return self.variation.view(arrays, number, seed)

    def scratch_bytes(self, images: int) -> int:
        views = max(2 * images, min(16 * images, 4000))
        return views * getattr(self.settings, "size", 0) ** 2 * _PIXEL_BYTES

    def fit(self, school: School) -> Any:
        """The trained network."""
        return school.train(lambda: self.untrained(self.encoder_folder))

    def frames(self, item: Item) -> Iterator[Frame]:
        """Those that get a prediction."""
        return item.source.frames()

    @abstractmethod
    def predict(self, item: Item, frame: Frame) -> Prediction: ...

    @abstractmethod
    def score(self, item: Item, frame: Frame) -> list[Row]:
        """Rows for the task's method first, and then for its baselines."""

    def with_baselines(self, rows: list[Row]) -> list[Row]:
        """For a baseline that depends on all the images."""
        return rows

    def summarise(self, rows: list[Row]) -> dict[str, dict[str, float]]:
        methods = defaultdict(list)
        for row in rows:
            methods[row["method"]].append(row)
        return {method: self.summary(own) for method, own in methods.items()}

    def summary(self, rows: list[Row]) -> dict[str, float]:
        """One method's scores. By default, the means."""
        names = dict.fromkeys(n for row in rows for n, v in row.items() if isinstance(v, float))
        return {name: float(np.mean([r[name] for r in rows if name in r])) for name in names}
