"""An LSTM that reads a question and says the answer, looking at an image's cells for each word.

A caption is the answer to an empty question.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tomo4d.models.training import Lesson, Regime
from tomo4d.models.vision.decoder import Decoder, shrunk
from tomo4d.models.vision.encoder import Encoder, convolution
from tomo4d.models.vision.lesson import widened
from tomo4d.models.vision.network import VisionNetwork

PADDING, UNKNOWN, ANSWER, END, FIRST_WORD = range(5)
_WIDTH, _HEADS = 96, 4
_IMAGES, _TEXTS = 20, 5  # in a batch, and about each image
_FORGOTTEN = 0.3  # of the answer's words so far, or it would recite phrases instead of looking
# Every wrong word keeps the same small chance, so it unlearns "a square is never green".
_SMOOTHING = 0.15
_FLAT = 2e-4  # a squared slope that is only noise


class Speaker(nn.Module):
    def __init__(self, vocabulary: int, sighted: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, _WIDTH)
        self.layers = nn.ModuleList(nn.LSTM(_WIDTH, _WIDTH, batch_first=True) for _ in range(2))
        self.glances = nn.ModuleList(
            nn.MultiheadAttention(_WIDTH, _HEADS, batch_first=True) for _ in range(2 * sighted)
        )
        self.gates = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in self.glances)
        self.head = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 2 * _WIDTH),
            nn.ReLU(True),
            nn.Linear(2 * _WIDTH, vocabulary),
        )

    def forward(self, tokens: torch.Tensor, cells: torch.Tensor | None) -> torch.Tensor:
        """(image, text, word) tokens give the state after each."""
        state = self.embedding(tokens.flatten(0, 1))
        for index, layer in enumerate(self.layers):
            state = state + layer(state)[0]
            if self.glances:
                queries = state.reshape(len(tokens), -1, _WIDTH)
                seen = self.glances[index](queries, cells, cells, need_weights=False)[0]
                # The product compares what is asked with what is seen, which a sum is slow to learn.
                state = state + seen.reshape(state.shape) * (1 + self.gates[index](state))
        return state.unflatten(0, tokens.shape[:2])


def _drift(clips: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Roughly how each cell moves along y and x, from the frames' gradients. The encoder hardly sees that."""
    smooth = functional.avg_pool2d(clips.flatten(1, 2), 5, 1, 2, count_include_pad=False)
    smooth = smooth.unflatten(1, clips.shape[1:3])
    change, between = smooth.diff(dim=1), (smooth[:, 1:] + smooth[:, :-1]) / 2
    slopes = torch.stack(torch.gradient(between, dim=(3, 4)), 1)
    along, steepness = ((slopes * by).mean((2, 3)) for by in (-change[:, None], slopes))
    return shrunk(along, like) / (shrunk(steepness, like).sum(1, keepdim=True) + _FLAT)


class DescribeNet(VisionNetwork):
    """The `blind` speaker sees only the question. It is the baseline."""

    finest, coarsest, rate = 8, 16, 3e-3

    def __init__(self, encoder: Encoder, vocabulary: list[str], frames: int) -> None:
        super().__init__(encoder)
        self.frames = self.encodings = frames
        # Dropout would differ from frame to frame, and drown what moves.
        self.decoder = Decoder(self.levels, 3, _WIDTH // 2, dropout=0.1 * (frames == 1))
        self.joiner = convolution(frames * _WIDTH // 2, _WIDTH)
        self.colours = nn.Sequential(
            nn.Conv2d(3 if frames == 1 else 5, _WIDTH, 1),
            nn.ReLU(True),
            nn.Conv2d(_WIDTH, _WIDTH, 1),
        )
        self.speaker, self.blind = (Speaker(FIRST_WORD + len(vocabulary), s) for s in (True, False))

    def encode(self, planes: torch.Tensor) -> list[torch.Tensor]:
        """The planes are the true colours, and then each frame as the encoder is to see it."""
        frames = planes[:, 3:].unflatten(1, (-1, 3)).flatten(0, 1)
        levels = self.encoder(frames, self.finest)
        parts = [shrunk(frames, levels[0]), *levels]
        each = (part.unflatten(0, (len(planes), -1)).flatten(1, 2) for part in parts)
        plain = [shrunk(planes[:, :3], levels[0])]
        if self.frames > 1:
            plain.append(0.5 + _drift(frames.unflatten(0, (len(planes), -1)), levels[0]).tanh() / 2)
        return [torch.cat(plain, 1), *each]

    def cells(self, colours: torch.Tensor, *encoded: torch.Tensor) -> torch.Tensor:
        planes, *levels = (part.unflatten(1, (self.frames, -1)).flatten(0, 1) for part in encoded)
        each = self.decoder(planes, levels).unflatten(0, (-1, self.frames))
        # The mean, and how each later frame differs from the one before.
        forms = torch.cat([each.mean(1, keepdim=True), each.diff(dim=1)], 1).flatten(1, 2)
        return (self.joiner(forms) + self.colours(4 * colours - 2)).flatten(2).transpose(1, 2)

    @torch.no_grad()
    def answers(
        self, planes: np.ndarray | None, questions: Sequence[Sequence[int]], most_words: int
    ) -> list[tuple[list[int], float]]:
        """The likeliest word each time, and the chance of them all. Without planes it is blind."""
        speaker, cells = self.blind, None
        if planes is not None:
            speaker, cells = self.speaker, self.cells(*self.encode(self.tensor(planes[None])))
        texts, chances = [[*question, ANSWER] for question in questions], np.ones(len(questions))
        for _ in range(most_words):
            if not (going := [n for n, text in enumerate(texts) if text[-1] != END]):
                break
            states = speaker(self.tensor(padded([texts[n] for n in going])[None]), cells)[0]
            logits = speaker.head(states[range(len(going)), [len(texts[n]) - 1 for n in going]])
            best, tokens = logits[:, END:].softmax(1).max(1)
            chances[going] *= (best.cpu().numpy() / (1 - _SMOOTHING)).clip(max=1)
            for n, token in zip(going, tokens.tolist(), strict=True):
                texts[n].append(END + token)
        return [
            ([token for token in text[len(question) + 1 :] if token != END], float(chance))
            for question, text, chance in zip(questions, texts, chances, strict=True)
        ]


def padded(texts: Sequence[Sequence[int]]) -> np.ndarray:
    longest = max(map(len, texts))
    return np.array([[*text, *[PADDING] * (longest - len(text))] for text in texts])


class TextLesson(Lesson):
    """`texts` holds each image's captions and its questions: a question, ANSWER, its answer and END.

    `columns` hold the images, encoded or plain. Without any, it is the blind speaker that learns.
    """

    def __init__(
        self, network: DescribeNet, columns: list[np.ndarray], texts: list[list[list[list[int]]]]
    ) -> None:
        self._network, self._columns, self._texts = network, columns, texts
        self.regime = Regime(network.rates())

    def network(self) -> nn.Module:
        return self._network if self._columns else self._network.blind

    def batch(self, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The first text is a caption, and the others questions, where an image has both."""
        rows = random.integers(len(self._texts), size=_IMAGES)
        kinds = [self._texts[row][-(n > 0)] for row in rows for n in range(_TEXTS)]
        tokens = padded(
            [
                own[int(at * len(own))]
                for own, at in zip(kinds, random.random(len(kinds)), strict=True)
            ]
        )
        tokens = tokens.reshape(_IMAGES, _TEXTS, -1)
        is_answer = ((tokens == ANSWER).cumsum(axis=2) > 0) & (tokens >= END)
        forgotten = is_answer & (random.random(tokens.shape) < _FORGOTTEN)
        given, wanted = np.where(forgotten, UNKNOWN, tokens), np.where(is_answer, tokens, PADDING)
        return given[..., :-1], wanted[..., 1:], *(column[rows] for column in self._columns)

    def loss(self, network: Any, *batch: torch.Tensor) -> torch.Tensor:
        given, wanted, *images = map(widened, batch)
        speaker, cells = network, None
        if images:
            encoded = images if images[1:] else network.encode(*images)
            speaker, cells = network.speaker, network.cells(*encoded)
        counted = wanted != PADDING
        scores = speaker.head(speaker(given, cells)[counted])
        losses = functional.cross_entropy(
            scores, wanted[counted], reduction="none", label_smoothing=_SMOOTHING
        )
        # Each text counts alike, or one-word answers would be drowned by the captions.
        weights = (counted / counted.sum(2, keepdim=True))[counted]
        return (losses * weights).sum() / weights.sum()
