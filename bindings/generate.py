#!/usr/bin/env python3
"""Writes the raw layers of the Rust and Julia packages from the C headers. Go reads the headers itself, through cgo.

With --check it writes nothing. It fails if a raw layer is stale, or if a package does not use a function, a constant
or an option that <tutti/tutti.h> offers.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

NOTICE = "Written by bindings/generate.py from <tutti/{}.h>. Do not edit."
SCALARS = {  # C: (Rust, Julia)
    "void": ("c_void", "Cvoid"),
    "char": ("c_char", "Cchar"),
    "double": ("f64", "Float64"),
    "size_t": ("usize", "Csize_t"),
    **{f"int{bits}_t": (f"i{bits}", f"Int{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": (f"u{bits}", f"UInt{bits}") for bits in (8, 16, 32, 64)},
}
# What a package may leave to its raw layer: things that the language has its own means for, and plain limits.
OPTIONAL = re.compile(
    r"tutti_(id_create|dtype_name|op_name|dtype_size|log_set_callback|request_test|request_notify)"
    r"|TUTTI_(VERSION|MAX_\w+|NAME_CAPACITY|LOG_\w+|SHARING_\w+|NONBLOCKING)|reserved"
)


@dataclass(frozen=True)
class Declaration:
    """A field, a parameter or a function. `parameters` is None for all but functions and pointers to them."""

    name: str
    type: str
    length: str | None = None
    parameters: list["Declaration"] | None = None
    c_name: str | None = None  # Where that differs from `name`.


@dataclass(frozen=True)
class Header:
    name: str
    constants: list[tuple[str, str]]
    aliases: list[str]
    handles: list[str]
    callbacks: list[Declaration]
    structs: dict[str, list[Declaration]]
    functions: list[Declaration]


def parse_declaration(text: str) -> Declaration:
    text = re.sub(r"struct (\w+)", r"\1_t", text.strip())
    if match := re.fullmatch(r"TUTTI_WAS_RESERVED\(\w+ (\w+)\)", text):
        # These languages allow a field one name, so the released one stays.
        return Declaration("reserved", "uint32_t", c_name=match[1])
    if match := re.fullmatch(r"(.+?) (?:\(\*(\w+)\)|(\w+))\((.*)\)", text):
        parameters = [] if match[4] == "void" else [parse_declaration(part) for part in match[4].split(",")]
        return Declaration(match[2] or match[3], match[1], parameters=parameters)
    if match := re.fullmatch(r"(.+) (\w+)(?:\[(\w+)\])?", text):
        return Declaration(match[2], match[1], match[3])
    raise ValueError(f"cannot read the declaration '{text}'")


def parse_header(path: Path) -> Header:
    text = re.sub(r"/\*.*?\*/|^#[^\n]*", "", path.read_text(), flags=re.DOTALL | re.MULTILINE)
    text = re.sub(r"\s+", " ", text)
    return Header(
        name=path.stem,
        constants=re.findall(r"(TUTTI_\w+) = (-?\w+)", text),
        aliases=re.findall(r"typedef int32_t (\w+);", text),
        handles=re.findall(r"typedef struct \w+ (\w+);", text),
        callbacks=[parse_declaration(found) for found in re.findall(r"typedef (\w+ \(\*[^;]+);", text)],
        structs={
            name: [parse_declaration(field) for field in body.split(";")[:-1]]
            for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", text)
        },
        functions=[
            parse_declaration(found)
            for found in re.findall(r"TUTTI_API ([^;]+);", text)
            if "tutti_module_entry" not in found  # A module defines that one.
        ],
    )


def rust_type(c_type: str) -> str:
    if not c_type.endswith("*"):
        return SCALARS.get(c_type, (c_type,))[0]
    target = c_type[:-1].strip()
    if target.endswith("const"):
        return "*const " + rust_type(target.removesuffix("const").strip())
    if target.startswith("const ") and not target.endswith("*"):
        return "*const " + rust_type(target.removeprefix("const "))
    return "*mut " + rust_type(target)


def rust_signature(function: Declaration) -> str:
    parameters = (f"{re.sub('^self$', 'this', p.name)}: {rust_type(p.type)}" for p in function.parameters or [])
    return f"({', '.join(parameters)})" + ("" if function.type == "void" else f" -> {rust_type(function.type)}")


def rust_field(field: Declaration) -> str:
    if field.parameters is not None:
        return f'Option<unsafe extern "C" fn{rust_signature(field)}>'
    if field.length is None:
        return rust_type(field.type)
    return f"[{rust_type(field.type)}; {field.length}{'' if field.length.isdigit() else ' as usize'}]"


def rust_lines(header: Header) -> Iterator[str]:
    yield f"// {NOTICE.format(header.name)}\nuse super::*;\n"
    yield from (f"pub const {name}: i32 = {value};" for name, value in header.constants)
    yield ""
    yield from (f"pub type {name} = i32;" for name in header.aliases)
    yield from (f"pub type {callback.name} = {rust_field(callback)};" for callback in header.callbacks)
    yield from (f"#[repr(C)]\npub struct {name}([u8; 0]);" for name in header.handles)
    for name, fields in header.structs.items():
        yield f"\n#[repr(C)]\n#[derive(Clone, Copy)]\npub struct {name} {{"
        for field in fields:
            if field.c_name:
                yield f"    /// `{field.c_name}` in C."
            yield f"    pub {field.name}: {rust_field(field)},"
        yield f"}}\nzero_by_default!({name}{', struct_size' if fields[0].name == 'struct_size' else ''});"
    yield '\nextern "C" {'
    yield from (f"    pub fn {function.name}{rust_signature(function)};" for function in header.functions)
    yield "}"


def julia_type(c_type: str) -> str:
    c_type = re.sub(r"\bconst\b| ", "", c_type)
    if c_type.endswith("*"):
        return f"Ptr{{{julia_type(c_type[:-1])}}}"
    return SCALARS.get(c_type, (c_type, c_type))[1]


def julia_field(field: Declaration) -> str:
    element = "Ptr{Cvoid}" if field.parameters is not None else julia_type(field.type)
    if field.length is None:
        return f"{element} = 0"
    return f"NTuple{{Int({field.length}),{element}}} = ntuple(_ -> {element}(0), {field.length})"


def julia_lines(header: Header) -> Iterator[str]:
    yield f"# {NOTICE.format(header.name)}\n"
    yield from (f"const {name} = Int32({value})" for name, value in header.constants)
    yield ""
    yield from (f"const {name} = Int32" for name in header.aliases)
    yield from (f"const {callback.name} = Ptr{{Cvoid}}" for callback in header.callbacks)
    yield from (f"struct {name} end" for name in header.handles)
    for name, fields in header.structs.items():
        yield f"\nBase.@kwdef struct {name}"
        for field in fields:
            if field.c_name:
                yield f"    # `{field.c_name}` in C."
            own_size = field.name == "struct_size"
            yield f"    {field.name}::{f'UInt32 = sizeof({name})' if own_size else julia_field(field)}"
        yield "end"
    yield ""
    for function in header.functions:
        typed = [(re.sub("^module$", "table", p.name), julia_type(p.type)) for p in function.parameters or []]
        names = ", ".join(name for name, _ in typed)
        arguments = ", ".join(f"{name}::{kind}" for name, kind in typed)
        yield f"{function.name}({names}) ="
        yield f"    @ccall gc_safe=true library.{function.name}({arguments})::{julia_type(function.type)}"


def unused_names(api: Header, sources: list[Path]) -> list[str]:
    words = set(re.findall(r"\w+", " ".join(path.read_text() for path in sources)))
    names = [function.name for function in api.functions] + [name for name, _ in api.constants]
    names += [field.name for name in ("tutti_options_t", "tutti_comm_config_t") for field in api.structs[name]]
    return [name for name in names if name not in words and name != "struct_size" and not OPTIONAL.fullmatch(name)]


def main() -> int:
    bindings = Path(__file__).resolve().parent
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--headers", type=Path, default=bindings.parent / "abi/tutti", help="folder of the C headers")
    arguments = parser.parse_args()
    api, *others = (parse_header(arguments.headers / name) for name in ("tutti.h", "device.h", "module.h"))

    problems = []
    for header in (api, *others):
        for path, lines in (
            (bindings / f"rust/src/sys/{header.name}.rs", rust_lines(header)),
            (bindings / f"julia/src/raw/{header.name}.jl", julia_lines(header)),
        ):
            text = "\n".join(lines) + "\n"
            if not arguments.check:
                path.write_text(text)
            elif path.read_text() != text:
                problems.append(f"{path.relative_to(bindings)} is stale; run bindings/generate.py")
    for language, pattern in (("Rust", "rust/src/*.rs"), ("Go", "go/*.go"), ("Julia", "julia/src/*.jl")):
        sources = [path for path in bindings.glob(pattern) if not path.stem.endswith("_test")]
        problems += [f"the {language} package does not offer {name}" for name in unused_names(api, sources)]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
