"""Find out which backbone a name means, without loading it or importing torch."""

import hashlib
import json
from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from xpe.errors import UserError, explained
from xpe.settings import Pretrained, digest

MODEL_FILES = (".json", ".safetensors", ".bin", ".model", ".txt")


def identify(name: str, layers: int | None = None, at_most: int | None = None) -> Pretrained:
    """The backbone `name`, cut to exactly `layers` layers or else to `at_most`.

    A Hub model stays at the commit in the local cache, so a sweep never changes model half-way.
    """
    with explained(f"cannot find the backbone {name!r} as a model folder or on the Hugging Face Hub"):
        if (folder := Path(name).expanduser()).is_dir():
            name, config_file = str(folder.resolve()), folder / "config.json"
            revision = digest([_hash(path) for path in sorted(folder.iterdir()) if path.suffix in MODEL_FILES])
        else:
            cached = try_to_load_from_cache(name, "config.json")
            config_file = Path(cached if isinstance(cached, str) else hf_hub_download(name, "config.json"))
            revision = config_file.parent.name
        config = json.loads(config_file.read_bytes())
    config = config.get("text_config") or config  # of a multimodal model, the text tower
    depths = [config[key] for key in ("num_hidden_layers", "n_layer", "n_layers", "num_layers") if key in config]
    if config.get("is_encoder_decoder") or not depths:
        raise UserError(f"the backbone {name} is not a plain encoder or decoder")
    if layers is not None and layers > depths[0]:
        raise UserError(f"--layers {layers} is more than the {depths[0]} that {name} has")
    return Pretrained(name, revision, layers or min(depths[0], at_most or depths[0]))


def check_unchanged(spec: Pretrained) -> None:
    """A Hub model is loaded by its commit, but a folder's files can have changed since a run used them."""
    if Path(spec.name).is_absolute() and identify(spec.name, spec.layers) != spec:
        raise UserError(f"the files of the backbone {spec.name} have changed since this run was planned")


def _hash(path: Path) -> str:
    status = path.stat()
    return _hash_once(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _hash_once(path: Path, _version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
