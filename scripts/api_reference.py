"""Writes docs/api.md from the docstrings of t0x's public names."""

import ast
import inspect
import itertools
import textwrap
from pathlib import Path

import t0x

PAGE = Path(__file__).parents[1] / "docs/api.md"
INTRODUCTION = """# API reference

Every public name, as `t0x.NAME`. Shapes are in the signatures. `python scripts/api_reference.py` writes this page from
the docstrings.
"""
SECTIONS = {
    "Jobs and their results": ("finetuning", "analysis", "reports", "contamination", "checkpoints"),
    "Evaluation and scoring": ("evaluation", "inference", "scoring"),
    "Training": ("training",),
    "Models": ("models", "ops"),
}


def signature(function: ast.FunctionDef) -> str:
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    return f"{function.name}({ast.unparse(function.args)}){returns}".replace("(self, ", "(").replace("(self)", "()")


def entry(name: str) -> str:
    """From the source, where annotations stand as they were written."""
    [node] = ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(getattr(t0x, name))))).body
    if isinstance(node, ast.FunctionDef):
        return f"### {name}\n\n`{signature(node)}`\n\n{ast.get_docstring(node)}\n"
    bases = [ast.unparse(base) for base in node.bases if ast.unparse(base) in t0x.__all__]
    fields = [ast.unparse(x) for x in node.body if isinstance(x, ast.AnnAssign) and ast.unparse(x)[0] != "_"]
    lines = [f"### {name}\n", *(f"Extends [{base}](#{base.lower()}).\n" for base in bases)]
    lines += [f"{ast.get_docstring(node)}\n", *(f"- `{field.partition(' = field(')[0]}`" for field in fields)]
    for method in (x for x in node.body if isinstance(x, ast.FunctionDef)):
        if method.name in ("__init__", "__call__") or (method.name[0] != "_" and ast.get_docstring(method)):
            is_property = any("property" in ast.unparse(decorator) for decorator in method.decorator_list)
            about = " ".join((ast.get_docstring(method) or "").split())
            lines.append(f"- `{method.name if is_property else signature(method)}`{f': {about}' * bool(about)}")
    return "\n".join(lines).rstrip() + "\n"


def section_of(name: str) -> tuple[int, str]:
    package = getattr(t0x, name).__module__.split(".")[1]
    found = ((number, title) for number, (title, own) in enumerate(SECTIONS.items()) if package in own)
    return next(found, (len(SECTIONS), "The rest"))


def page() -> str:
    parts = [INTRODUCTION]
    for (_, title), names in itertools.groupby(
        sorted(t0x.__all__, key=lambda x: (section_of(x), x.lower())), section_of
    ):
        parts += [f"## {title}\n", *map(entry, names)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
