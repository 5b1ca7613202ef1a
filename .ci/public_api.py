"""Lists the public items of the `wengert` crate from the pages that `cargo doc --all-features` has written.

It fails unless snapshots/public_api.txt holds that list. With `--update` it writes the list there.
"""

import difflib
import html
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES, SNAPSHOT = ROOT / "target/doc/wengert", ROOT / "snapshots/public_api.txt"

DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
SUMMARY = re.compile(r'<meta name="description" content="(.*?)">', re.DOTALL)
HEADER = re.compile(r'<h([34]) class="code-header">(.*?)</h\1>', re.DOTALL)
# Programs can depend on these auto traits. The others, and blanket implementations, follow from them.
AUTO_TRAITS = re.compile(r" !?(Send|Sync|Unpin|UnwindSafe|RefUnwindSafe) for ")


def text(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>|ⓘ", "", markup).replace('<div class="where">', " ")
    line = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())
    return re.sub(r",? \)", ")", line.replace("( ", "(")).rstrip(",")


def original(page: Path) -> Path:
    """A function's page in the crate that defines it. On that of a re-export, rustdoc loses parts of `impl Trait`."""
    summary = SUMMARY.findall(page.read_text(encoding="utf-8"))
    namesakes = sorted(PAGES.parent.glob(f"wengert_*/**/{page.name}")) if page.name.startswith("fn.") else []
    return next((own for own in namesakes if SUMMARY.findall(own.read_text(encoding="utf-8")) == summary), page)


def listing(page: Path) -> list[str]:
    """The declaration, the inherent methods, and the traits that are implemented."""
    markup = original(page).read_text(encoding="utf-8")
    if not DECLARATION.search(markup):
        return []
    own, _, auto = markup.split('id="blanket-implementations"')[0].partition('id="synthetic-implementations"')
    inherent = re.split(r'id="(?:trait-implementations|implementors|foreign-impls)"', own)[0]
    methods = [] if page.name.startswith("trait.") else HEADER.findall(inherent)
    traits = {text(header) for level, header in HEADER.findall(own[len(inherent) :]) if level == "3"}
    traits |= {line for _, header in HEADER.findall(auto) if AUTO_TRAITS.search(line := text(header))}
    traits = {line for line in traits if "StructuralPartialEq" not in line}
    items = [text(found) for found in DECLARATION.findall(markup)]
    items += sorted(text(header) for _, header in methods if "pub " in header) + sorted(traits)
    path = "::".join([*page.relative_to(PAGES.parent).parent.parts, page.stem.split(".", 1)[1]])
    return [path, *(f"    {item}" for item in items)]


def main() -> None:
    lines = [line for page in sorted(PAGES.rglob("*.*.html")) for line in listing(page)]
    prelude = (PAGES / "prelude/index.html").read_text(encoding="utf-8")
    names = sorted(set(re.findall(r'id="reexport\.(\w+)', prelude)))
    lines += ["wengert::prelude", f"    {', '.join(names)}"]
    if sys.argv[1:] == ["--update"]:
        SNAPSHOT.write_text("\n".join(lines) + "\n", encoding="utf-8")
    changes = list(difflib.unified_diff(SNAPSHOT.read_text(encoding="utf-8").splitlines(), lines, lineterm=""))
    if changes:
        sys.exit("\n".join([*changes, "The public API has changed. If that is meant, run this with --update."]))


if __name__ == "__main__":
    main()
