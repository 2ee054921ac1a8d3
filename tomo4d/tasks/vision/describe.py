"""`describe`: a caption for an image or a clip, and answers to questions about it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial.transform import Rotation

from tomo4d.errors import InputError
from tomo4d.io.vision.images import Frame
from tomo4d.io.vision.sheets import Sheet
from tomo4d.kernels.vision.words import overlap, words
from tomo4d.report.vision import subtitled
from tomo4d.tasks.vision.gathering import Columns, Gathering, Item
from tomo4d.tasks.vision.task import Prediction, Row, Task
from tomo4d.tasks.vision.views import planes

if TYPE_CHECKING:
    from tomo4d.tasks.vision.school import School

MAX_WORDS, MAX_VOCABULARY, MAX_QUESTIONS = 60, 20_000, 1000
CAPTIONS, QUESTIONS = "captions.csv", "questions.csv"
_BLIND_SHARE = 0.1  # of the time


def _sentences(sheet: Sheet, name: str) -> np.ndarray:
    sheet.require(name)
    for row, sentence in enumerate(texts := sheet.texts(name)):
        if not 0 < len(words(sentence)) <= MAX_WORDS:
            raise sheet.refuse(row, name, f"but it must have from 1 to {MAX_WORDS} words")
    return texts


def _captions(sheet: Sheet) -> Columns:
    return {
        "question": np.full(len(sheet.lines), "", object),
        "answer": _sentences(sheet, "caption"),
    }


def _questions(sheet: Sheet) -> Columns:
    return {"question": _sentences(sheet, "question")}


def _answered(sheet: Sheet) -> Columns:
    return _questions(sheet) | {"answer": _sentences(sheet, "answer")}


def _given(clip: np.ndarray, hue_turn: float = 0) -> np.ndarray:
    """The true colours, and then the frames for the encoder.

    In training their hues are turned at random. What a thing is must then be learned apart from its
    colour, so that a pair of the two that it has never met is still named rightly.
    """
    turn = Rotation.from_rotvec([hue_turn / 3**0.5] * 3).as_matrix()
    turned = np.einsum("ab,fbyx->fayx", turn, clip).clip(0, 1)
    return np.concatenate([clip.mean(axis=0), *turned], dtype=np.float32)


class Describe(Task):
    name = "describe"
    learns_from_videos = True

    def network_class(self) -> Any:
        from tomo4d.models.vision.describe import DescribeNet

        return DescribeNet

    def _learned(self, kind: str) -> bool:
        return bool(self.card.trained_on.conditions[kind])

    def gather_inputs(self, found: Gathering) -> None:
        settings = self.settings
        if settings.clips:
            found.clips()
        for question in settings.question:
            if not 0 < len(words(question)) <= MAX_WORDS:
                raise InputError(f"A --question must have from 1 to {MAX_WORDS} words.")
        if settings.questions:
            rows_of = found.rows_in([QUESTIONS], _questions, "questions", optional=True)
            found.attach(lambda item: {"rows": rows_of(item)})
        if not (settings.question or settings.questions or self._learned("captions")):
            raise InputError("This model learned only answers. Add --question or --questions.")
        if (settings.question or settings.questions) and not self._learned("questions"):
            raise InputError("This model learned only captions, so it cannot answer questions.")

    def gather_truths(self, found: Gathering) -> None:
        if self.settings.clips:
            found.clips()
        sheets = [
            found.rows_in([name], read, optional=True)
            for name, read in {CAPTIONS: _captions, QUESTIONS: _answered}.items()
        ]

        def find(item: Item) -> dict[str, Any]:
            if not (parts := [rows for rows_of in sheets if (rows := rows_of(item))]):
                raise InputError(
                    f"{item.path} has no row in a {CAPTIONS} (image, caption) or a {QUESTIONS}"
                    " (image, question, answer) near it. If it is a frame of a clip, add --clips."
                )
            return {"rows": {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}}

        found.attach(find)

    def plan(self, found: Gathering) -> None:
        questions, answers = (
            Counter(text for item in found.items for text in item.rows[name])
            for name in ("question", "answer")
        )
        vocabulary = sorted({word for text in questions + answers for word in words(text)})
        if len(vocabulary) > MAX_VOCABULARY:
            raise InputError(f"It learns up to {MAX_VOCABULARY:,} words, not {len(vocabulary):,}.")
        has_clips = any(item.source.moves for item in found.items)
        self.draft(
            conditions={"captions": questions[""], "questions": questions.total() - questions[""]},
            vocabulary=vocabulary,
            frames=self.settings.clip_frames if has_clips else 1,
        )

    @cached_property
    def _numbers(self) -> dict[str, int]:
        from tomo4d.models.vision.describe import FIRST_WORD

        return {word: n for n, word in enumerate(self.options["vocabulary"], FIRST_WORD)}

    def _tokens(self, sentence: str) -> list[int]:
        from tomo4d.models.vision.describe import UNKNOWN

        return [self._numbers.get(word, UNKNOWN) for word in words(sentence)]

    def shape_for(self, aspect: float) -> tuple[int, int]:
        return super().shape_for(1)

    def _clip(self, item: Item) -> np.ndarray:
        """Evenly spaced frames. A still is repeated."""
        wanted, count = self.options["frames"], item.source.count()
        step = max((count - 1) // max(wanted - 1, 1), 1)
        first = max(count - 1 - step * (wanted - 1), 0) // 2
        frames = list(item.source.frames(slice(first, first + step * wanted, step)))
        frames = frames or [item.source.image()]
        chosen = np.linspace(0, len(frames) - 1, wanted).round().astype(int)
        return np.stack([planes(frames[n].picture, self.shape_for(1)) for n in chosen])

    def scratch_bytes(self, images: int) -> int:
        return super().scratch_bytes(images) * (self.options["frames"] if self._card else 1)

    def fit(self, school: School) -> Any:
        from tomo4d.models.vision.describe import ANSWER, END, TextLesson

        network = school.built(lambda: self.untrained(self.encoder_folder))
        shelf, texts = school.shelf(len(school.share.items)), []
        random = np.random.default_rng(self.settings.seed)
        is_encoded = school.encodes_once(network, self.shape_for(1), shelf.most)
        for item, clip in school.each(self._clip):
            given = _given(clip, random.uniform(0, 2 * np.pi))[None]
            shelf.add(network.encoded(given) if is_encoded else [given])
            kinds = defaultdict(list)
            for question, answer in zip(item.rows["question"], item.rows["answer"], strict=True):
                kinds[bool(question)].append(
                    [*self._tokens(question), ANSWER, *self._tokens(answer), END]
                )
            texts.append(list(kinds.values()))
        steps, turn = self.settings.steps, 1 - _BLIND_SHARE
        school.teach(TextLesson(network, shelf.columns, texts), steps, 0, turn)
        school.teach(TextLesson(network, [], texts), steps // 4, turn, 1)
        return network

    def _said(self, clip: np.ndarray | None, questions: Sequence[str]) -> list[tuple[str, float]]:
        from tomo4d.models.vision.describe import FIRST_WORD

        if len(questions) > MAX_QUESTIONS:
            raise InputError(f"An image may have up to {MAX_QUESTIONS:,} questions.")
        vocabulary = self.options["vocabulary"]
        return [
            (" ".join(vocabulary[token - FIRST_WORD] for token in tokens), round(chance, 4))
            for tokens, chance in self.network.answers(
                clip, list(map(self._tokens, questions)), MAX_WORDS
            )
        ]

    def frames(self, item: Item) -> Iterator[Frame]:
        yield Frame(item.source.image().picture)

    def predict(self, item: Item, frame: Frame) -> Prediction:
        questions = list(dict.fromkeys([*self.settings.question, *item.rows.get("question", [])]))
        asked = [""] * self._learned("captions") + questions
        said = dict(zip(asked, self._said(_given(self._clip(item)), asked), strict=True))
        facts: dict[str, Any] = {}
        if "" in said:
            facts["caption"], facts["probability"] = said[""]
        facts["answers"] = [
            {"question": question, "answer": said[question][0], "probability": said[question][1]}
            for question in questions
        ]
        if unknown := [w for q in questions for w in words(q) if w not in self._numbers]:
            facts["warning"] = (
                f"The model has never met these words: {', '.join(sorted(set(unknown)))}."
            )
        lines = [f"{question} {answer}".strip() for question, (answer, _) in said.items()]
        return Prediction(subtitled(frame.picture, lines), facts)

    def score(self, item: Item, frame: Frame) -> list[Row]:
        """Where a question has several true answers, any one will do."""
        truths = defaultdict(list)
        for question, answer in zip(item.rows["question"], item.rows["answer"], strict=True):
            truths[" ".join(words(question))].append(words(answer))
        return [
            {
                "method": method,
                "question": question,
                "truth": " ".join(true[0]),
                "answer": said,
                "exact": (exact := float(said.split() in true)),
                "exact answers" if question else "exact captions": exact,
                "word overlap": max(overlap(said.split(), each) for each in true),
            }
            for method, clip in {self.name: _given(self._clip(item)), "question only": None}.items()
            for (question, true), (said, _) in zip(
                truths.items(), self._said(clip, list(truths)), strict=True
            )
        ]


TASK = Describe
