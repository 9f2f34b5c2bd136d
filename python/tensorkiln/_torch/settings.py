"""The options of `torch.compile`, under Torch-TensorRT's names."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch

from .. import _native
from .._common import Config

logger = logging.getLogger("tensorkiln")
_LEVELS = {"default": 3, "reduce-overhead": 3, "max-autotune": 5, "max-autotune-no-cudagraphs": 5}
#: Options that ask for what happens anyway, when they have this value.
_ALWAYS = {"immutable_weights": False, "make_refittable": True, "use_explicit_typing": True, "use_fp32_acc": True}


@dataclass(frozen=True)
class Settings:
    require_full_compilation: bool = False
    pass_through_build_failures: bool = False
    #: Fewer operators than this stay in PyTorch, since a call to an engine has a cost too.
    min_block_size: int = 5
    torch_executed_ops: Collection[Any] = ()
    dryrun: bool = False
    enabled_precisions: Collection[torch.dtype] = ()
    disable_tf32: bool = False
    optimization_level: int = 3
    workspace_size: int = 0
    max_aux_streams: int | None = None
    timing_cache_path: str | Path | None = None
    cache_built_engines: bool = True
    reuse_cached_engines: bool = True
    engine_cache_dir: str | Path | None = None

    @classmethod
    def read(cls, options: Mapping[str, Any], mode: str) -> Settings:
        if mode not in _LEVELS:
            raise ValueError(f"mode must be one of {list(_LEVELS)}, not {mode!r}")
        known = {field.name for field in fields(cls)}
        if idle := [name for name in options.keys() - known if name not in _ALWAYS or _ALWAYS[name] != options[name]]:
            logger.warning("These options of torch.compile have no effect: %s", ", ".join(sorted(idle)))
        given = {name: value for name, value in options.items() if name in known and value is not None}
        if isinstance(given.get("enabled_precisions"), torch.dtype):
            given["enabled_precisions"] = [given["enabled_precisions"]]
        settings = cls(**{"optimization_level": _LEVELS[mode], **given})
        if settings.optimization_level not in range(6):
            raise ValueError(f"optimization_level must be from 0 to 5, not {settings.optimization_level!r}")
        if others := set(settings.enabled_precisions) - {torch.float32, torch.float16, torch.bfloat16}:
            logger.warning("These enabled_precisions have no effect: %s", ", ".join(map(str, others)))
        return settings

    def config(self) -> Config:
        return Config(
            tf32=not self.disable_tf32,
            fp16=torch.float16 in self.enabled_precisions,
            bf16=torch.bfloat16 in self.enabled_precisions,
            workspace=self.workspace_size or None,
            optimization_level=self.optimization_level,
            max_aux_streams=self.max_aux_streams,
        )

    def cache_folder(self) -> Path | None:
        if self.engine_cache_dir:
            return Path(self.engine_cache_dir).expanduser()
        shared = _native.cache_folder()
        return shared and shared / "torch"
