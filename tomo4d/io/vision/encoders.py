"""Pretrained timm models, from a folder or from Hugging Face."""

import logging
import os
import re
from pathlib import Path

from pydantic import ValidationError

from tomo4d.errors import InputError
from tomo4d.io.files import fingerprint, read_json
from tomo4d.io.model_card import EncoderCard

log = logging.getLogger("tomo4d")
SMALL = "small"  # Not a timm model: a few layers that start untrained.
_FILES = "config.json", "model.safetensors"
_FOLDER = f"a folder with a timm model's {' and '.join(_FILES)}"

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # It is read when timm is first imported.


def find_encoder(name: str) -> tuple[Path | None, EncoderCard]:
    """Its folder and its description. The hub is asked only for what is not in its cache."""
    if name == SMALL:
        plain = {"mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25), "arguments": {}}
        return None, EncoderCard(source=name, fingerprint="", architecture=name, **plain)
    folder = Path(name).expanduser().absolute()
    if not folder.is_dir():
        if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
            raise InputError(f"--encoder {name} is neither a model's name nor {_FOLDER}.")
        folder = _from_hub(name if "/" in name else f"timm/{name}")
    config = read_json(folder / _FILES[0])
    try:
        return folder, EncoderCard(
            source=Path(name).name,
            fingerprint=fingerprint([folder / _FILES[1]]),
            architecture=config["architecture"],
            arguments=config.get("model_args", {}),
            **{key: config.get("pretrained_cfg", config)[key] for key in ("mean", "std")},
        )
    except OSError, TypeError, KeyError, ValidationError:
        raise InputError(f"--encoder {name} is not {_FOLDER}.") from None


def _from_hub(repository: str) -> Path:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    cached = [try_to_load_from_cache(repository, file) for file in _FILES]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    log.info(
        "Downloading the encoder %s from %s into %s. This happens once. To avoid it, give --encoder"
        " a folder.",
        *(repository, constants.ENDPOINT, constants.HF_HUB_CACHE),
    )
    try:
        config, _ = (hf_hub_download(repository, file) for file in _FILES)
    except Exception as error:  # The hub's client passes on those of several libraries.
        raise InputError(
            f"The encoder {repository} could not be downloaded ({str(error).splitlines()[0]})."
            f" Check its name and the network, or give --encoder {_FOLDER}."
        ) from None
    return Path(config).parent
