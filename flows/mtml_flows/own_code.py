"""The code of users' estimators: where it is, whether it has changed, and how it reaches workers.

An installed package is known by its version, and must be on every worker. Any other module is
known by its source, which travels. What is defined in a script or notebook travels by cloudpickle.
"""

import ast
import dis
import pickle
import pkgutil
import sys
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec, spec_from_loader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import joblib
import numpy as np

from mtml.exceptions import InputError

_OURS = {"mtml", "mtml_storage", "mtml_flows", "__main__"}
#: In an archive, a module whose name begins so makes an estimator that was given as an object.
GENERATED_MODULE = "estimator_given_as_object_"


class File(NamedTuple):
    path: str
    text: bytes


@dataclass
class Code(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Modules' files by their names, which it can import from memory, and packages' versions."""

    files: dict[str, File] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)
    #: The installed packages that it names or imports, once `with_all_imports` has looked.
    imported_packages: set[str] = field(default_factory=set)

    @contextmanager
    def importable(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return spec_from_loader(name, self) if name in self.files else None

    def get_filename(self, name: str) -> str:
        return self.files[name].path

    def get_data(self, path: str) -> bytes:
        return dict(self.files.values()).get(path, b"")

    def add_sources(self, top: str, folder: Path) -> None:
        """That module or package, if it is in the folder, and all that it imports from there."""
        single, package = folder / f"{top}.py", folder / top
        paths = [single] if single.is_file() else sorted(package.rglob("*.py"))
        if not paths or top in self.files or _is_installed(top):
            return
        imported = set[str]()
        for path in paths:
            parts = path.relative_to(folder).with_suffix("").parts
            for depth in range(1, len(parts)):  # A folder without __init__.py is a package too.
                empty = File(str(folder.joinpath(*parts[:depth], "__init__.py")), b"")
                self.files.setdefault(".".join(parts[:depth]), empty)
            file = File(str(path), path.read_bytes())
            self.files[".".join(parts).removesuffix(".__init__")] = file
            imported.update(_imports(file.text))
        for name in sorted(imported):
            self.add_sources(name, folder)

    def add_module(self, name: str) -> None:
        top = name.partition(".")[0]
        if top in _OURS or top in sys.stdlib_module_names or top in self.files:
            return
        if (place := _place(top)) and not _is_installed(top):
            self.add_sources(top, place.parent)
        elif place:
            self.packages[top] = _version(top)

    def with_all_imports(self) -> "Code":
        """A copy that also has what these modules import from other folders and from packages."""
        whole = Code(files=dict(self.files), imported_packages=set(self.packages))
        followed = set(_OURS | sys.stdlib_module_names)
        while (
            waiting := {name for f in whole.files.values() for name in _imports(f.text)} - followed
        ):
            followed |= waiting
            for top in sorted(waiting - whole.files.keys()):
                if _is_installed(top):
                    whole.imported_packages.add(top)
                elif place := _place(top):
                    whole.add_sources(top, place.parent)
        return whole


def import_object(reference: str, folder: Path, code: Code) -> Any:
    """What "module:name" names: in the folder, or else wherever Python finds it."""
    top = reference.partition(":")[0].partition(".")[0]
    if (folder / f"{top}.py").is_file() and _is_installed(top):
        raise InputError(f"{top}.py has the name of an installed module; rename the file")
    code.add_sources(top, folder.absolute())
    loaders = {
        n: getattr(sys.modules[n], "__loader__", None) for n in code.files if n in sys.modules
    }
    if any(getattr(loader, "files", {}).get(n) != code.files[n] for n, loader in loaders.items()):
        for name in loaders:  # What runs must be what the checksum is of.
            del sys.modules[name]
    with code.importable():
        found = pkgutil.resolve_name(reference)
        code.add_module(top)
    return found


def text_checksum(thing: Any, code: Code) -> str:
    """Of an estimator's parameters and source, as text. It adds their modules to `code`."""
    outline = _Survey(code).outline(thing)
    return joblib.hash([outline, {name: file.text for name, file in code.files.items()}], "sha1")


def syntax_checksum(thing: Any, code: Code) -> str:
    """Of an estimator's parameters and source, apart from comments, docstrings and layout."""
    outline = _SyntaxSurvey(Code(files=dict(code.files))).outline(thing)
    # What a generated module makes is in the outline already.
    files = {n: file for n, file in code.files.items() if not n.startswith(GENERATED_MODULE)}
    return joblib.hash([outline, {name: _syntax(files[name].text) for name in files}], "sha1")


@dataclass(frozen=True)
class Shipment:
    """Objects that take their code along when they are pickled."""

    contents: Mapping[str, Any] = field(default_factory=dict)
    code: Code = field(default_factory=Code)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (cloudpickle.dumps(self.contents), self.code)


def _arrive(contents: bytes, code: Code) -> Shipment:
    for top, wanted in code.packages.items():
        if (found := _version(top)) != wanted:
            raise InputError(f"it has {top} {found}, and the run needs {wanted}; install that")
    sys.meta_path.insert(0, code)
    return Shipment(pickle.loads(contents), code)


@dataclass
class _Survey:
    """Turns objects into plain values that are the same in every process."""

    code: Code
    seen: set[int] = field(default_factory=set)

    def outline(self, thing: Any) -> Any:
        if isinstance(thing, ModuleType):
            self.code.add_module(thing.__name__)
            return thing.__name__
        if isinstance(thing, type | FunctionType):
            return self._definition(thing)
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_names, self.outline(thing.co_consts)]
        if isinstance(thing, dict):
            return {str(key): self.outline(value) for key, value in thing.items()}
        if isinstance(thing, list | tuple):
            return [self.outline(item) for item in thing]
        if isinstance(thing, set | frozenset):
            return sorted(map(repr, thing))
        if isinstance(thing, partial):
            return self.outline([thing.func, thing.args, thing.keywords])
        if isinstance(thing, property | staticmethod | classmethod):
            return self.outline(thing.fget if isinstance(thing, property) else thing.__func__)
        if hasattr(thing, "get_params"):
            return self.outline([type(thing), thing.get_params(deep=False)])
        kind = self.outline(type(thing))
        with suppress(Exception):  # Not everything can be pickled.
            return [kind, joblib.hash(thing)]
        return kind

    def _definition(self, thing: type | FunctionType) -> Any:
        """By its name if a module's file defines it, and else by what it is made of."""
        name, module = thing.__qualname__, thing.__module__ or "__main__"
        self.code.add_module(module)
        if (module != "__main__" and "<" not in name) or id(thing) in self.seen:
            return f"{module}:{name}"
        self.seen.add(id(thing))
        if isinstance(thing, type):
            own = {k: v for k, v in vars(thing).items() if k[:2] != "__" or callable(v)}
            return self.outline([name, thing.__bases__, own])
        used = {n: thing.__globals__[n] for n in _globals(thing.__code__) if n in thing.__globals__}
        closure = [cell.cell_contents for cell in thing.__closure__ or ()]
        defaults = [thing.__defaults__, thing.__kwdefaults__]
        # A library's own wrappers lead into its state, which its version stands for.
        is_library = _is_installed(module.partition(".")[0]) and module != "__main__"
        is_library |= thing.__globals__.get("__name__") != module
        return self.outline([thing.__code__, defaults, closure, {} if is_library else used])


class _SyntaxSurvey(_Survey):
    """Also the same however a function is laid out, and whether a number is NumPy's or Python's."""

    def outline(self, thing: Any) -> Any:
        if isinstance(thing, np.generic):
            return super().outline(thing.item())
        if not isinstance(thing, CodeType):
            return super().outline(thing)
        # The compiler leaves instructions that do nothing, to mark lines.
        steps = [s for s in dis.get_instructions(thing) if s.opname not in ("NOP", "EXTENDED_ARG")]
        offsets = [step.offset for step in steps]
        outline = []
        for step in steps:
            is_jump = step.opcode in dis.hasjrel
            argument = bisect_left(offsets, step.argval) if is_jump else self.outline(step.argval)
            outline.append([step.opname, argument])
        return outline


def _syntax(text: bytes) -> Any:
    try:
        return _plain_tree(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError):  # A package may have a file that is not used.
        return text


def _plain_tree(node: Any) -> Any:
    """Unlike `ast.dump`, it leaves out empty fields, to which each new Python adds."""
    if isinstance(node, list):
        return [_plain_tree(item) for item in node if not _is_idle(item)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = {name: _plain_tree(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]
    return node


def _is_idle(statement: Any) -> bool:
    """Whether it is a docstring, or another statement that does nothing."""
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass)


def _globals(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        yield from _globals(constant) if isinstance(constant, CodeType) else ()


def _imports(text: bytes) -> Iterator[str]:
    """The top-level names of all absolute imports, also inside functions."""
    with suppress(SyntaxError, ValueError):  # Importing it will say so.
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _place(top: str) -> Path | None:
    """The file or folder from which Python imports that name."""
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    places = [*(spec.submodule_search_locations or ()), spec.origin] if spec else []
    return Path(places[0]) if places and places[0] else None


def _is_installed(top: str) -> bool:
    if top in _OURS or top in sys.stdlib_module_names:
        return True
    return bool({"site-packages", "dist-packages"} & set((_place(top) or Path()).parts))


def _version(top: str) -> str:
    if isinstance(own := getattr(pkgutil.resolve_name(top), "__version__", None), str):
        return own
    return ", ".join(sorted(map(version, set(packages_distributions().get(top, ()))))) or "unknown"
