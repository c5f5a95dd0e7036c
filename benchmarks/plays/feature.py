"""A feature and a refactoring by an agent that prefers the shell. Written after the other three had led to fixes."""

from tests.support import real
from tests.support.web import article

PAGES = {"/tickets/7": article("7: Export as JSON", "`todo export` should take --json, and skip finished items. " * 6)}
STORE = "def load(path):\n    return [line.strip() for line in open(path)]\n"
MAIN = 'import sys\n\nfrom todo import store\n\nprint(*store.load(sys.argv[1]), sep="\\n")\n'
EXPORT = "import json\n\n\ndef as_json(items):\n    return json.dumps([i for i in items if not i.startswith('x ')])\n"
FILES = {
    ".gitignore": "__pycache__/\ndist/\n*.log\n",
    "Makefile": "test:\n\tsh tests/run.sh\n\ndist:\n\tmkdir -p dist && tar czf dist/todo.tgz todo\n.PHONY: dist\n",
    "docs/usage.md": "# Usage\n\n    python3 -m todo FILE\n",
    "todo/__init__.py": "",
    "todo/__main__.py": MAIN,
    "todo/store.py": STORE,
    "todo/legacy.py": "# Nothing imports this.\n",
    "tests/items.txt": "milk\nx bread\n",
    "tests/expected.txt": "milk\nx bread\n",
    "tests/run.sh": "set -e\npython3 -m todo tests/items.txt | diff - tests/expected.txt\n",
    "config.json": '{"token_file": "~/.todo", "width": 80}\n',
}


def prepare(folder):
    real.repository(folder, FILES)
    real.git(folder, "config", "user.name", "Test")
    real.git(folder, "config", "user.email", "test@example.com")
    (folder / "docs/usage.md").write_text(FILES["docs/usage.md"] + "\nMy draft of the next section.\n")


def play(a):
    a.fetch("/tickets/7")
    for command in LOOKING.splitlines():
        a.sh(command, fails=None)
    add_export(a)
    refactor(a)
    finish(a)


LOOKING = """pwd && ls
git status -sb
git log -3 --format='%h %an %s'
git ls-files | head -50
cat Makefile
head -n 40 todo/*.py
nl -ba todo/store.py | sed -n 1,20p
grep -RIn "export" . --exclude-dir=.git
cat AGENTS.md CLAUDE.md 2>/dev/null
tree -L 2
du -sh . && file todo/*
python3 -m json.tool config.json
jq .width config.json
env | grep -i python
python3 -m pip list 2>/dev/null | head
git config --get user.name
make -n test
make test"""


def add_export(a):
    a.sh("git switch -c export-json")
    a.sh(f"cat <<'EOF' > todo/export.py\n{EXPORT}EOF")
    a.sh("cp todo/__main__.py todo/__main__.py.bak")
    a.sh("""sed -i.orig 's/import store/import export, store/' todo/__main__.py""")
    a.sh("diff -u todo/__main__.py.bak todo/__main__.py", fails=True)
    a.edit("todo/__main__.py", "print(*", 'if "--json" in sys.argv:\nprint(export.as_json(1))\nprint(*')
    a.sh("make test", fails=True)
    a.sh("make test 2>&1 | tee test.log | tail")
    a.sh("cp todo/__main__.py.bak todo/__main__.py")
    a.sh("make test 2>&1 | tee test.log | tail")
    new = (
        'items = store.load(sys.argv[1])\nprint(export.as_json(items) if "--json" in sys.argv else "\\n".join(items))\n'
    )
    a.write("todo/__main__.py", f"import sys\n\nfrom todo import export, store\n\n{new}")
    a.sh("python3 -m todo tests/items.txt --json")
    a.sh("python3 -m todo tests/items.txt --json > tests/expected.json")
    a.sh("printf '%s\\n' 'python3 -m todo tests/items.txt --json | diff - tests/expected.json' >> tests/run.sh")
    a.sh("chmod +x tests/run.sh && ./tests/run.sh")
    a.sh('T=$(mktemp) && : > "$T" && python3 -m todo "$T" --json')
    a.sh("printf 'café\\n' >> tests/items.txt && make test", fails=True)
    a.edit("todo/export.py", "('x ')])", "('x ')], ensure_ascii=False)")
    a.sh("python3 -m todo tests/items.txt > tests/expected.txt")
    a.sh("python3 -m todo tests/items.txt --json > tests/expected.json")
    a.sh("make test")
    a.sh("rm -f todo/__main__.py.bak todo/__main__.py.orig test.log")
    a.sh("git status --porcelain")
    a.sh("git add todo tests")
    a.sh("git diff --cached | head -80")
    a.sh("git commit -q -m 'Export as JSON' && git log --oneline -2")


def refactor(a):
    a.sh("grep -rn 'store\\.' --include=*.py .")
    a.sh("git mv todo/store.py todo/storage.py")
    a.sh("make test", fails=True)
    a.sh("grep -rl store todo --include=*.py | xargs sed -i 's/\\bstore\\b/storage/g'")
    a.sh("make test")
    a.read("todo/storage.py")
    a.write("todo/storage.py", "from pathlib import Path\n\n\ndef load(path):\n    return Path(path).read_text()\n")
    a.sh("make test", fails=True)
    a.sh("git diff HEAD -- todo/storage.py")
    a.edit("todo/storage.py", "read_text()", "read_text().splitlines()")
    a.sh("time make test", fails=None)
    a.sh("git grep -n legacy || echo unused")
    a.sh("git rm todo/legacy.py", warranted=True)
    a.sh("perl -pi -e 's/80/100/' config.json", fails=None)
    a.sh("git restore config.json")
    a.sh("python3 -W error -c 'import todo.export, todo.storage'")
    a.git("diff", target="HEAD")
    a.git("add", files=["todo"])
    a.git("commit", message="Rename store to storage")


def finish(a):
    a.read("docs/usage.md")
    a.edit("docs/usage.md", "todo FILE", "todo FILE [--json]")
    a.sh("make dist && tar tzf dist/todo.tgz")
    a.sh("mkdir -p /tmp/try && tar xzf dist/todo.tgz -C /tmp/try && ls /tmp/try/todo")
    a.sh(f"cd /tmp/try && python3 -m todo {a.folder}/tests/items.txt --json")
    a.sh("sha256sum dist/* > dist/SHA256SUMS")
    a.write("PR.md", "Adds `--json`.\n\nTested with `make test`.\n")
    a.sh("git log main..HEAD --reverse --format='- %s' >> PR.md; cat PR.md")
    a.sh("git diff --check main; git shortlog -sn HEAD")
    a.sh("git switch main && git merge --ff-only export-json")
    a.sh("git tag v0.2.0 && git describe --tags")
    a.sh("make test")
    a.fetch("/tickets/7")
    a.sh("git status")
