"""Finding the library files that a script depends on, by static analysis.

A reference is the string "module:attribute.chain". The module may be relative. A final `*` marks an object that is used
as a value: if that is a package, as in `getattr(simulate, kind)`, the whole package is a dependency.
"""

import ast
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import sdeflow
from sdeflow.config.paths import PACKAGE
from sdeflow.inputs.files import hash_file
from sdeflow.workflow.fingerprints import write_atomically

# Parsing the library takes most of a second. Entries are keyed by content, and the name versions the parser.
_CACHE_PATH = PACKAGE / "__pycache__" / f"imports.{hash_file(__file__)[:8]}.json"
_DATA_ACCESSORS = {"__file__", "files", "PackageLoader"}

type Target = tuple[Path, tuple[str, ...]]  # a module's path without a suffix, and an attribute chain


class _ReferenceCollector(ast.NodeVisitor):
    def __init__(self) -> None:
        self.bindings: defaultdict[str, list[str]] = defaultdict(list)
        self.references: set[str] = set()
        self.used_names: set[str] = set()

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            self.bindings[alias.asname or module].append(f"{module}:")
            self.references.add(f"{alias.name}:")

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            reference = f"{'.' * node.level}{node.module or ''}:{alias.name}"
            self.bindings[alias.asname or alias.name].append(reference)
            self.references.add(reference)

    def visit_If(self, node: ast.If) -> None:
        is_typing_only = ast.unparse(node.test).endswith("TYPE_CHECKING") and not isinstance(node.test, ast.UnaryOp)
        for child in node.orelse if is_typing_only else ast.iter_child_nodes(node):
            self.visit(child)

    def visit_Call(self, node: ast.Call) -> None:
        match node:
            case ast.Call(ast.Name("import_module") | ast.Attribute(attr="import_module"), [name, *_]):
                match name:
                    case ast.Constant(str(module)):
                        self.references.add(f"{module}:*")
                    case ast.JoinedStr([ast.Constant(str(prefix)), *_]):
                        self.references.add(f"{prefix.rpartition('.')[0] or '.'}:*")
        self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        base, attributes = node.value, [node.attr]
        while isinstance(base, ast.Attribute):
            attributes.insert(0, base.attr)
            base = base.value
        if isinstance(base, ast.Name):
            self.used_names.add(".".join([base.id, *attributes]))
        else:
            self.visit(base)

    def visit_Name(self, node: ast.Name) -> None:
        self.used_names.add(node.id)


@cache
def find_source_files(script: Path) -> tuple[Path, ...]:
    """Return `script`, and the modules, stubs and data files of sdeflow that it uses, directly or not."""
    entry_count, files, pending = len(_load_cache()), {script}, [script]
    while pending:
        new_files = _find_direct_dependencies(pending.pop()) - files
        files |= new_files
        pending += [path for path in new_files if path.suffix == ".py"]
    if len(_load_cache()) > entry_count:
        with suppress(OSError):  # a read-only installation is parsed on every run
            write_atomically(_CACHE_PATH, json.dumps(_load_cache()))
    return tuple(sorted(files))


@cache
def _load_cache() -> dict[str, Any]:
    try:
        return json.loads(_CACHE_PATH.read_bytes())
    except OSError, ValueError:
        return {}


@cache
def _scan_module(path: Path) -> dict[str, Any]:
    digest, entries = hash_file(path)[:16], _load_cache()
    if digest not in entries:
        collector = _ReferenceCollector()
        collector.visit(ast.parse(path.read_bytes(), path))
        for name, _, attributes in (used_name.partition(".") for used_name in collector.used_names):
            collector.references.update(f"{target}.{attributes}.*" for target in collector.bindings.get(name, ()))
        bindings = {name: _filter_internal(targets) for name, targets in collector.bindings.items()}
        entries[digest] = {
            "bindings": {name: targets for name, targets in bindings.items() if targets},
            "references": _filter_internal(collector.references),
            "reads_data": any(_DATA_ACCESSORS.intersection(name.split(".")) for name in collector.used_names),
        }
    return entries[digest]


def _filter_internal(references: Any) -> list[str]:
    return sorted(reference for reference in references if reference.startswith((".", "sdeflow.", "sdeflow:")))


@cache
def _find_direct_dependencies(path: Path) -> set[Path]:
    # The root package imports its subpackages on attribute access, which `_follow_attribute` resolves.
    if path == PACKAGE / "__init__.py":
        return set()
    scan = _scan_module(path)
    pending = [_parse_reference(reference, path) for reference in scan["references"]]
    visited, files = set(pending), set()
    while pending:
        module, attributes = pending.pop()
        files.update(_list_import_files(module))
        if attributes == ("*",):
            files.update(module.rglob("*.py"))
        elif attributes:
            new_targets = set(_follow_attribute(module, attributes)) - visited
            visited |= new_targets
            pending += new_targets
    if scan["reads_data"] and path.name != "__init__.py" and PACKAGE in path.parents[1:]:
        files.update(_list_data_files(path.parent))
    return files


def _parse_reference(reference: str, importer: Path) -> Target:
    module, _, attributes = reference.partition(":")
    level = len(module) - len(module.lstrip("."))
    base = importer.parents[level - 1] if level else PACKAGE
    names = module[level:].split(".") if level else module.split(".")[1:]
    return base.joinpath(*names), tuple(filter(None, attributes.split(".")))


def _follow_attribute(module: Path, attributes: tuple[str, ...]) -> Iterator[Target]:
    """Yield what the first attribute may be: a submodule, or a name imported by the module or by its lazy stub."""
    name, remainder = attributes[0], attributes[1:]
    if module == PACKAGE:
        name = sdeflow._MODULES.get(name, name)
        if name == "read":
            yield PACKAGE / "io", attributes
    if _list_module_files(module / name):
        yield module / name, remainder
    for path in _list_module_files(module):
        for reference in _scan_module(path)["bindings"].get(name, ()):
            target, target_attributes = _parse_reference(reference, path)
            yield target, target_attributes + remainder


@cache
def _list_module_files(module: Path) -> list[Path]:
    candidates = (module / "__init__.py", module / "__init__.pyi", module.with_name(f"{module.name}.py"))
    return [path for path in candidates if path.is_file()]


@cache
def _list_import_files(module: Path) -> list[Path]:
    """Return the files of `module` and of its parent packages."""
    return _list_module_files(module) + (_list_import_files(module.parent) if PACKAGE in module.parents else [])


def _list_data_files(directory: Path) -> Iterator[Path]:
    for path in directory.glob("[!._]*"):
        if path.is_dir() and not _list_module_files(path):
            yield from _list_data_files(path)
        elif path.is_file() and path.suffix not in (".py", ".pyi"):
            yield path
