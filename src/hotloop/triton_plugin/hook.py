"""`use_recipes`: tuned code from the user's ordinary Triton compile, through its stage hook."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from hotloop.amd.code import assembly
from hotloop.base import cache, content
from hotloop.base.content import Content
from hotloop.base.errors import HotloopError
from hotloop.base.files import StrPath, below, read_bytes, several
from hotloop.base.text import decode
from hotloop.commands.tune import output, recipe
from hotloop.commands.tune.ranking import total
from hotloop.commands.tune.recipe import Recipe
from hotloop.commands.tune.replay import rebuild
from hotloop.commands.tune.result import Tuning
from hotloop.llvm.toolchain.triton_cache import APPLIED
from hotloop.triton_plugin import host

Stage = Callable[[Any, dict[str, Any]], Any]
# In a compiled kernel's metadata.
_STALE, _RETRY, _HAZARD = "hotloop_warning", "hotloop_retry", "hotloop_hazard"
_AGAIN = "Run `hotloop tune` on it again."
_installed: list[Recipes] = []


class RecipeWarning(UserWarning):
    """A recipe was not applied, so Triton's own code is used; or its code has a hazard."""


def use_recipes(folder: StrPath | Iterable[StrPath]) -> Recipes:
    """Apply the recipes below a folder to this process's Triton compiles. It suspends an earlier call."""
    knobs = host.module("triton.knobs")
    if not hasattr(knobs.runtime, "add_stages_inspection_hook"):
        raise HotloopError("this Triton has no stage hook", fix="Use Triton 3.7 or later.")
    folders = several(folder)
    found = dict(pair for each in folders for pair in _read(Path(each)))
    if not found:
        _warn(f"{', '.join(map(str, folders))}: holds no recipe")
    return Recipes(knobs, found)


class Recipes:
    """The installed hook. `remove()`, or the end of a `with` block, takes it out."""

    def __init__(self, knobs: Any, recipes: dict[Path, Recipe]) -> None:
        self._knobs, self._recipes = knobs, recipes
        self._key = cache.key(cache.code_version(), *(each.dumps() for each in recipes.values()))
        self._hook, self._listener = knobs.runtime.add_stages_inspection_hook, knobs.compilation.listener
        knobs.runtime.add_stages_inspection_hook, knobs.compilation.listener = self, self._listen
        _installed.append(self)

    @property
    def _is_active(self) -> bool:
        """A later hook may still call one that is suspended or removed."""
        return _installed[-1:] == [self]

    def remove(self) -> None:
        if self in _installed:
            _installed.remove(self)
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
            own = self._key * self._is_active
            return key + own, digest + own
        _, stages, options, *_ = arguments
        if self._is_active and "amdgcn" in stages:
            compile_ = _Compile(self._recipes, options, stages["llir"], stages["amdgcn"])
            stages["llir"], stages["amdgcn"] = compile_.llir, compile_.amdgcn
        # The other hook comes second, so that a stage that it wraps hands it the tuned code.
        return self._hook and self._hook(*arguments)

    def _listen(self, **event: Any) -> None:
        """Triton calls this for a kernel from its cache too, so stock code never passes for tuned."""
        metadata = event["metadata"]
        name = metadata.get("name")
        if self._is_active and APPLIED not in metadata:
            if metadata.get(_RETRY):  # without this file, Triton compiles it again
                path = Path(next(iter(event["metadata_group"].values())))
                path.with_name(f"__grp__{path.stem}.json").unlink(missing_ok=True)
            if reason := metadata.get(_STALE):
                _warn(f"{name} gets Triton's own code. {reason}")
            elif metadata["target"].backend == "hip" and any(
                name in r.kernels for r in self._recipes.values()
            ):
                _warn(f"{name} does not get its recipe: another hook has replaced this one, or its stage.")
        if self._is_active and (hazard := metadata.get(_HAZARD)):
            _warn(hazard)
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
        self._inputs[recipe.ASSEMBLY] = stock
        named = {
            file: each for file, each in self._recipes.items() if name in each.kernels or not each.kernels
        }
        if not named:
            return stock
        inputs = {stage: content.identify(text.encode(), name) for stage, text in self._inputs.items()}
        reasons: list[str] = []
        builds: dict[Path, Tuning] = {}
        for file, wanted in named.items():
            ir = inputs.get(wanted.stage)
            if not (ir and wanted.is_for(ir)):
                other = f"{file}: was made for other code, constants, options or another target. {_AGAIN}"
                reasons += [other] * (name in wanted.kernels)
            elif mismatch := self._mismatch(wanted):
                reasons.insert(0, f"{file}: {mismatch}. {_AGAIN}")
            else:
                try:
                    builds[file] = _built(ir, wanted, file, stock)
                except Exception as error:  # nothing here may stop the user's program
                    cause = error.cause if isinstance(error, HotloopError) else repr(error)
                    reasons.insert(0, f"{file}: {cause}. The next run tries it again.")
                    metadata[_RETRY] = True
        if not builds:
            metadata |= {_STALE: reasons[0]} if reasons else {}
            return stock
        file = min(
            builds, key=lambda file: (not named[file].schedule, total(builds[file].best.functions, "cost"))
        )
        metadata[APPLIED] = str(file)
        if builds[file].lint == "hazard":
            metadata[_HAZARD] = f"{file}: {builds[file].hazards[0]}"
        if host.module("triton.knobs").amd.dump_amdgcn:  # Triton has printed its own
            print(f"// -----// AMDGCN Dump, tuned by hotloop //----- //\n{builds[file].best.assembly}")
        return builds[file].best.assembly

    def _mismatch(self, wanted: Recipe) -> str | None:
        if not wanted.toolchain:  # the assembly is the same, whatever made it
            return None
        made = wanted.cpu, wanted.fp_fusion, wanted.toolchain.kind, wanted.toolchain.version
        here = self._options.arch, self._options.enable_fp_fusion, "triton", host.module("triton").__version__
        return (
            None
            if made == here
            else f"was made for {made[0]} by {wanted.toolchain}, with enable_fp_fusion={made[1]}"
        )


def _built(ir: Content, wanted: Recipe, file: Path, stock: str) -> Tuning:
    tuning = rebuild(ir, wanted, file, f"triton:{sys.executable}")
    if assembly.without_places(tuning.direct.assembly) != assembly.without_places(stock):
        raise HotloopError("starts from other code than Triton makes with these options and knobs")
    return tuning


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


def _warn(message: str) -> None:
    warnings.warn(f"hotloop: {message}", RecipeWarning, stacklevel=2)
