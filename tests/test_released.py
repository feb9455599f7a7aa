"""What version 0.1.0 gave its users is still there. Anything may be added, and nothing taken away or changed.

The surface is a list of facts for each function, class and command. Results are described by the path that
leads to each part, so that the modules and the names of internal classes may change. Run as a script, this
file prints the facts of the installed version. Record them only from a release.
"""

import dataclasses
import inspect
import json
import sys
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import cache, cached_property
from importlib.metadata import entry_points
from pathlib import Path
from tempfile import TemporaryDirectory
from types import NoneType, UnionType
from typing import Union, get_args, get_origin, get_type_hints
from unittest import mock

import click
from click.testing import CliRunner

import hotloop

DATA = Path(__file__).parent / "data"  # `helpers` imports modules that an older release does not have.
RELEASED = DATA / "released.json"
INPUTS = ("Stats.program", "SyncCheck.source")  # These hold a parsed input, whose inside is no result.
# How to get each kind of JSON object, and the function whose result it is. Those with none really run.
PRINTED = {
    "ablate FILE": "ablate",
    "bench true true --pairs 12 --warmup 0": None,
    "bench outputs FILE FILE": "bench_outputs",
    "bench samples FILE": "bench_samples",
    "cache prune": None,
    "demo --out OUT": "tune",
    "diff FILE FILE": "diff",
    "doctor": "doctor",
    "equiv FILE FILE --launch FILE": "equiv",
    "link FILE -o OUT": "link",
    "mfma FILE": "mfma",
    "run FILE --launch FILE": "run",
    "scan FOLDER": "scan",
    "stats FILE": "stats",
    "summary show FILE": "summary_show",
    "summary write FILE -o OUT": "summary_write",
    "sync check FILE": "sync_check",
    "sync optimize FILE": "sync_optimize",
    "sync stats FILE": "sync_stats",
    "tune FILE --out OUT": "tune",
    "tune FILE --out OUT --recipe FILE": "replay",
    "tune FOLDER --out OUT": "tune_folder",
    "verify FILE": "verify",
}

hints = cache(get_type_hints)


def is_ours(kind):
    return isinstance(kind, type) and kind.__module__.startswith("hotloop.")


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    for place, each in enumerate(listed):
        default = "" if each.default is each.empty else f"={each.default!r}"
        where = f" at {place}" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
        yield f"{each.name}{default}, {each.kind.description}{where}"
    is_variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = sorted(
        each.name for each in listed if each.default is each.empty and each.kind not in is_variadic
    )
    yield f"requires just ({', '.join(required)})"


def members(path, kind):
    """A field may become a property, or the other way round."""
    for inner in get_args(kind):
        yield from members(path, inner)
    if not is_ours(kind):
        return
    if (name := public_name(kind)) not in (None, path):
        yield path, f"holds {name}"
        return
    if issubclass(kind, Enum):
        yield from ((path, f"{each.name}={each.value}") for each in kind)
        return
    attributes = dict(hints(kind))
    for name in dir(kind):
        if not any(name in vars(base) for base in filter(is_ours, kind.__mro__)):
            continue
        member = inspect.getattr_static(kind, name)
        if isinstance(member, property | cached_property):
            attributes[name] = hints(getattr(member, "fget", None) or member.func).get("return")
        elif name in ("__enter__", "__exit__"):
            yield path, name
        elif not name.startswith("_") and inspect.isroutine(method := getattr(kind, name)):
            yield from ((f"{path}.{name}()", fact) for fact in parameters(method))
    if issubclass(kind, BaseException) and inspect.isfunction(kind.__init__):
        yield from ((f"{path}()", fact) for fact in parameters(kind))
        attributes |= dict.fromkeys(vars(kind("")))
    for name, inner in attributes.items():
        if not name.startswith("_"):
            yield path, name
            if f"{path}.{name}" not in INPUTS:
                yield from members(f"{path}.{name}", inner)


def public_name(kind):
    return next((name for name in hotloop.__all__ if getattr(hotloop, name) is kind), None)


def library():
    for name in hotloop.__all__:
        yield "__all__", name
        value = getattr(hotloop, name)
        if isinstance(value, type):
            yield from members(name, value)
            bases = (public_name(base) if is_ours(base) else base.__name__ for base in value.__mro__[1:-1])
            yield from ((name, f"derives from {base}") for base in bases if base)
        else:
            yield from ((f"{name}()", fact) for fact in parameters(value))
            yield f"{name}()", f"returns {public_name(hints(value)['return'])}"


def commands(path, command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    required = []
    for each in command.params:
        about = each.to_info_dict()
        is_argument = each in arguments
        names = [f"{each.human_readable_name} at {arguments.index(each)}"] if is_argument else each.opts
        kind = "flag" if about.get("is_flag") else f"takes {each.nargs}"
        for name in names:
            yield path, f"{name}, {kind}{', repeats' * each.multiple}, default {json.dumps(about['default'])}"
            yield from ((path, f"{name} may be {choice}") for choice in about["type"].get("choices", ()))
            yield from ((path, f"{name} is undone by {other}") for other in each.secondary_opts)
            if isinstance(about.get("flag_value"), str):
                yield path, f"{name} alone is {about['flag_value']}"
        required += [each.human_readable_name if is_argument else max(each.opts, key=len)] * each.required
    yield path, f"requires just ({', '.join(sorted(required))})"
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", inner)


def sample(kind, outer=()):
    """A value with every optional part there, and one item in each collection."""
    origin, inner = get_origin(kind), [each for each in get_args(kind) if each not in (NoneType, ...)]
    if origin in (Union, UnionType):
        return sample(inner[0], outer)
    if isinstance(origin, type) and issubclass(origin, Mapping):
        return {"*": sample(inner[1], outer)}
    if origin in (tuple, list, Sequence):
        return tuple(sample(each, outer) for each in inner)
    if dataclasses.is_dataclass(kind) and kind not in outer:
        names = (field.name for field in dataclasses.fields(kind) if field.init)
        return kind(**{name: sample(hints(kind)[name], (*outer, kind)) for name in names})
    if is_ours(kind) and issubclass(kind, Enum):
        return next(iter(kind))
    return kind() if kind in (str, int, float, bool) else None


def keys(path, value):
    if isinstance(value, list):
        for item in value:
            yield from keys(f"{path}[]", item)
    for name, item in value.items() if isinstance(value, dict) else ():
        yield path, name
        yield from keys(f"{path}.{name}", item)


def printed(main):
    """Each command prints a sample of its result, since real runs are slow and leave parts out."""
    with TemporaryDirectory() as folder:
        paths = {"FILE": __file__, "FOLDER": str(DATA), "OUT": f"{folder}/out"}
        for line, name in PRINTED.items():
            result = name and sample(hints(getattr(hotloop, name))["return"])
            with mock.patch.dict(vars(hotloop), {name: mock.Mock(return_value=result)} if name else {}):
                words = [paths.get(word, word) for word in line.split()]
                done = CliRunner().invoke(main, [*words, "--json"], env={"HOTLOOP_CACHE": f"{folder}/cache"})
            assert done.stdout.startswith("{"), f"{line}: {done.output}"
            found = json.loads(done.stdout)
            yield f"{line} --json: ", f"schema is {found['schema']}"
            yield from keys(f"{line} --json: ", found)


def surface():
    [script] = entry_points(group="console_scripts", name="hotloop")
    main, facts = script.load(), {}
    for path, fact in dict.fromkeys((*library(), *commands("hotloop", main), *printed(main))):
        facts.setdefault(path.strip(), []).append(fact)
    return facts


def test_nothing_that_was_released_has_gone_or_changed():
    present, released = surface(), json.loads(RELEASED.read_text())
    lost = [
        f"{path}: {fact}" for path in released for fact in released[path] if fact not in present.get(path, ())
    ]
    assert not lost, "\n".join(lost)


if __name__ == "__main__":
    rows = (f"{json.dumps(path)}: {json.dumps(facts)}" for path, facts in surface().items())
    sys.stdout.write("{\n" + ",\n".join(rows) + "\n}\n")
