"""Writes ln_layers/_spec/tables.py out for C and C++: python -m scripts.write_tables"""

from pathlib import Path

from ln_layers._spec.tables import CALLS, KINDS, LENGTHS, OPTIONS, TENSORS, axes, letter, slots

ROOT = Path(__file__).resolve().parents[1]
_HEAD = """/* Written by scripts/write_tables.py from ln_layers/_spec/tables.py. */
// clang-format off
"""
_SLOTS = [slot for name in TENSORS for slot in slots(name)]


def _member(declaration: str, *notes: str) -> str:
    note = "; ".join(filter(None, notes))
    return f"  {declaration};" + (f" /* {note} */" if note else "")


def _pointer(name: str) -> str:
    field = TENSORS[name]
    written = any(name in outputs.replace("?", "").split() for _, outputs in CALLS.values())
    element = {"flag": "uint8_t", "int8": "int8_t"}.get(field.dtype, "void")
    declaration = f"{'' if written else 'const '}{element}*"
    dtype = ", ".join(dict.fromkeys(map(letter, slots(name)))) if element == "void" else ""
    if field.shape in LENGTHS:
        return _member(f"{declaration} {name}[{LENGTHS[field.shape]}]", dtype, field.meaning)
    over = field.over and f"may be {field.over.replace('0', '[0]')} itself"
    shape = f"{dtype} [{', '.join(field.shape)}]".strip().replace("[]", "scalar")
    return _member(f"{declaration} {name}", shape, field.meaning, over)


def structs() -> list[str]:
    def listed(shapes: dict[str, str]) -> str:
        return ", ".join(f"{name} [{', '.join(shape)}]" for name, shape in shapes.items())

    return [
        "/* Values of a problem's `kind`, each with its states, and then its params. */\nenum {",
        *(
            f"  LN_{name.upper()}, /* {listed(kind.states)}; {listed(kind.params)} */"
            for name, kind in KINDS.items()
        ),
        "};\n\ntypedef struct LnCellProblem {\n  size_t size;",
        *(_member(f"{ctype} {name}", meaning) for name, (ctype, meaning) in OPTIONS.items()),
        "} LnCellProblem;\n\n/* What each call reads and writes. Those with ? may be NULL.",
        *(f" *   {name}: {reads} -> {writes}" for name, (reads, writes) in CALLS.items()),
        " * The type C is P with wide_state, and otherwise T.\n"
        " */\ntypedef struct LnCellTensors {\n  size_t size;",
        *map(_pointer, TENSORS),
        "} LnCellTensors;",
    ]


def _braced(items: list[str]) -> str:
    return "{" + ", ".join(items) + "}"


def _kind(name: str) -> str:
    kind = KINDS[name]
    shapes = [f'"{axes(kind)[slot]}"' if slot in axes(kind) else "nullptr" for slot in _SLOTS]
    fields = [
        f'"{name}"',
        f"Family::k{kind.family.title()}",
        f"Placement::k{kind.placement.title()}",
    ]
    fields += map(str, (kind.gates, len(kind.states), len(kind.params)))
    fields += _braced([f'"{param}"' for param in kind.params]), _braced(["nullptr", *shapes])
    return f"    {_braced(fields)},"


def _slot(name: str, slot: str) -> str:
    field = TENSORS[name]
    over = _SLOTS.index(field.over) + 1 if field.over else 0
    return f"""{{"{name}", {slot.removeprefix(name) or 0}, '{letter(slot)[0]}', {over}}}"""


def _uses(words: str) -> str:
    return _braced(
        [
            f"{{{_SLOTS.index(slot) + 1}, {str(word.endswith('?')).lower()}}}"
            for word in words.split()
            for slot in slots(word.rstrip("?"))
        ]
    )


def tables() -> list[str]:
    return [
        "inline constexpr Kind kKinds[] = {",
        *map(_kind, KINDS),
        "};\ninline constexpr SlotInfo kSlots[] = {\n    {},",
        *(f"    {', '.join(_slot(name, slot) for slot in slots(name))}," for name in TENSORS),
        "};",
        *(
            f"inline constexpr Call k{name.title().replace('_', '')}Call = "
            + _braced([str(not name.startswith("step")).lower(), *map(_uses, both)])
            + ";"
            for name, both in CALLS.items()
        ),
        f"#define LN_CELL_OPTIONS(X) {', '.join(f'X({name})' for name in OPTIONS)}",
    ]


def files() -> dict[Path, str]:
    lines = {"cells/ln_cell_structs.h": structs(), "cells/kinds_tables.h": tables()}
    return {ROOT / name: _HEAD + "\n".join(text) + "\n" for name, text in lines.items()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
