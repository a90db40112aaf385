"""Packing Python code for the page, as bytecode, because compiling it would take the browser seconds."""

import importlib.util
import io
import marshal
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

UNCHECKED_HASH_FLAG = 1  # in a pyc header: the bytecode is valid without its source

type ArchiveMember = tuple[str, bytes]  # a POSIX path within the archive, and its content


def iter_python_sources(*module_names: str) -> Iterator[ArchiveMember]:
    """Yield the source files of the installed top-level modules and packages `module_names`."""
    for name in module_names:
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin, f"{name} is not installed"
        origin = Path(spec.origin)
        if spec.submodule_search_locations:
            for path in sorted(origin.parent.rglob("*.py")):
                yield path.relative_to(origin.parent.parent).as_posix(), path.read_bytes()
        else:
            yield origin.name, origin.read_bytes()


def iter_zip_members(content: bytes) -> Iterator[ArchiveMember]:
    """Yield the files of the zip archive `content`."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        yield from ((info.filename, archive.read(info)) for info in archive.infolist() if not info.is_dir())


def build_bytecode_zip(members: Iterable[ArchiveMember]) -> bytes:
    """Build an uncompressed zip archive of `members`, with each Python source compiled without docstrings."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members:
            if name.endswith(".py"):
                code = compile(content, name, "exec", dont_inherit=True, optimize=2)
                header = importlib.util.MAGIC_NUMBER + UNCHECKED_HASH_FLAG.to_bytes(12, "little")
                name, content = f"{name}c", header + marshal.dumps(code)
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()
