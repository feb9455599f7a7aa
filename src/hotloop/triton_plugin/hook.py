"""`use_recipes`: tuned code from the user's ordinary Triton compile, through its stage hook."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from hotloop import cache
from hotloop.errors import HotloopError
from hotloop.files import StrPath, below, read_bytes, several
from hotloop.formats import assembly, content
from hotloop.formats.content import Content
from hotloop.formats.text import decode
from hotloop.triton_plugin import host
from hotloop.tuning import output, recipe
from hotloop.tuning.recipe import Recipe
from hotloop.tuning.replay import rebuild

Stage = Callable[[Any, dict[str, Any]], Any]
_APPLIED, _STALE = "hotloop_recipe", "hotloop_warning"  # in a compiled kernel's metadata


class RecipeWarning(UserWarning):
    """A recipe was not applied, so Triton's own code is used."""


def use_recipes(folder: StrPath | Iterable[StrPath]) -> Recipes:
    """Apply the recipes below a folder to this process's Triton compiles. It replaces an earlier call."""
    knobs = host.module("triton.knobs")
    if not hasattr(knobs.runtime, "add_stages_inspection_hook"):
        raise HotloopError("this Triton has no stage hook", fix="Use Triton 3.7 or later.")
    found = dict(pair for each in several(folder) for pair in _read(Path(each)))
    if not found:
        _warn(f"{', '.join(map(str, several(folder)))}: holds no recipe")
    if isinstance(earlier := knobs.runtime.add_stages_inspection_hook, Recipes):
        earlier.remove()
    return Recipes(knobs, found)


class Recipes:
    """The installed hook. `remove()`, or the end of a `with` block, takes it out."""

    def __init__(self, knobs: Any, recipes: dict[Path, Recipe]) -> None:
        self._knobs, self._recipes = knobs, recipes
        self._key = cache.key(cache.code_version(), *(each.dumps() for each in recipes.values()))
        self._hook, self._listener = knobs.runtime.add_stages_inspection_hook, knobs.compilation.listener
        knobs.runtime.add_stages_inspection_hook, knobs.compilation.listener = self, self._listen

    def remove(self) -> None:
        self._recipes, self._key = {}, ""  # a later hook may still call this one
        if self._knobs.runtime.add_stages_inspection_hook is self:
            self._knobs.runtime.add_stages_inspection_hook = self._hook
        if self._knobs.compilation.listener == self._listen:
            self._knobs.compilation.listener = self._listener

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def __call__(self, *arguments: Any) -> Any:
        """With no arguments, Triton asks what to add to its cache keys on disk and in memory."""
        if not any(each is not None for each in arguments):
            key, digest = self._hook() if self._hook else ("", "")
            return f"{key}{self._key}", f"{digest}{self._key}"
        _, stages, options, *_ = arguments
        if not self._recipes or "amdgcn" not in stages:
            return self._hook and self._hook(*arguments)
        # The other hook comes second, so that a stage that it wraps hands it the tuned code.
        compile_ = _Compile(self._recipes, options, stages["llir"], stages["amdgcn"])
        stages["llir"], stages["amdgcn"] = compile_.llir, compile_.amdgcn
        result = self._hook and self._hook(*arguments)
        stages["amdgcn"] = compile_.watching(stages["amdgcn"])
        return result

    def _listen(self, **event: Any) -> None:
        """Triton calls this for a kernel from its cache too, so stock code never passes for tuned."""
        if warning := event["metadata"].get(_STALE):
            _warn(warning)
        if self._listener:
            self._listener(**event)


class _Compile:
    """The last stages of one kernel."""

    def __init__(self, recipes: dict[Path, Recipe], options: Any, llir: Stage, amdgcn: Stage) -> None:
        self._recipes, self._options, self._llir, self._amdgcn = recipes, options, llir, amdgcn
        self._inputs: dict[str, str] = {}  # by stage

    def llir(self, source: Any, metadata: dict[str, Any]) -> Any:
        if all(each.stage != "before-o3" for each in self._recipes.values()):
            return self._llir(source, metadata)
        with host.before_o3() as seen:
            result = self._llir(source, metadata)
        self._inputs["before-o3"] = seen[-1]
        return result

    def amdgcn(self, source: str, metadata: dict[str, Any]) -> Any:
        self._inputs["after-o3"] = source
        stock, name = self._amdgcn(source, metadata), metadata["name"]
        inputs = {stage: content.identify(text.encode(), name) for stage, text in self._inputs.items()}
        reasons: list[str] = []
        for file, wanted in self._recipes.items():
            ir = inputs.get(wanted.stage)
            if ir and (name in wanted.kernels or not wanted.kernels) and wanted.is_for(ir):
                try:
                    tuned = self._tuned(ir, wanted, file, stock)
                except Exception as error:  # nothing here may stop the user's program
                    reasons.insert(
                        0, f"{file}: {error.cause if isinstance(error, HotloopError) else repr(error)}"
                    )
                else:
                    metadata[_APPLIED] = str(file)
                    return tuned
            elif name in wanted.kernels:
                reasons.append(f"{file}: was made for other code, constants, options or another target")
        if reasons:
            metadata[_STALE] = _stale(name, reasons[0])
        return stock

    def watching(self, stage: Stage) -> Stage:
        def watched(source: Any, metadata: dict[str, Any]) -> Any:
            result = stage(source, metadata)
            name = str(metadata.get("name"))
            if "after-o3" not in self._inputs and any(
                name in each.kernels for each in self._recipes.values()
            ):
                metadata[_STALE] = _stale(name, "another hook has replaced the amdgcn stage")
            return result

        return watched

    def _tuned(self, ir: Content, wanted: Recipe, file: Path, stock: str) -> str:
        made, here = (wanted.cpu, wanted.fp_fusion), (self._options.arch, self._options.enable_fp_fusion)
        if made != here or wanted.toolchain.kind != "triton":
            raise HotloopError(
                f"was made for {made[0]} by {wanted.toolchain}, with enable_fp_fusion={made[1]}"
            )
        tuning = rebuild(ir, wanted, file, f"triton:{sys.executable}")
        if assembly.without_places(tuning.direct.assembly) != assembly.without_places(stock):
            raise HotloopError(
                "starts from other code than Triton makes here, as under one of its debug knobs"
            )
        return tuning.best.assembly


def _read(folder: Path) -> Iterator[tuple[Path, Recipe]]:
    """Each is read now, so that the cache key describes what is applied."""
    if not folder.exists():
        raise HotloopError("does not exist", file=folder, fix="Give the folder that `hotloop tune` wrote.")
    files = [file for files in below(folder) for file in files if file.suffix == ".json"]
    for file in [folder] if folder.is_file() else files:
        try:
            if file != folder and output.is_alternative(file):
                continue
            if (
                file == folder
                or file.name.endswith("recipe.json")
                or recipe.FORMAT in decode(read_bytes(file))
            ):
                yield file, recipe.read(file)
        except HotloopError as error:
            _warn(f"{file}: {error.cause}. It is not used.")


def _stale(kernel: str, reason: str) -> str:
    return f"{kernel} gets Triton's own code. {reason}. Run `hotloop tune` on it again."


def _warn(message: str) -> None:
    warnings.warn(f"hotloop: {message}", RecipeWarning, stacklevel=2)
