import json
from pathlib import Path

import pytest
import yaml

from orchestrator.adopt import formats
from orchestrator.adopt.importing import Importer
from orchestrator.config import loader
from orchestrator.config.home import Home


class Machine:
    """A person's home directory, and the orchestrator's."""

    def __init__(self, folder):
        self.user, self.home = folder / "Zoë M", Home(folder / "orchestrator")
        self.notes = self.user / "my notes"
        self.notes.mkdir(parents=True)

    def write(self, name, content):
        (file := self.user / name).parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def take(self, name, content=None, dry_run=False):
        importer = Importer(self.home, dry_run=dry_run)
        file = self.user / name if content is None else self.write(name, content)
        outcomes = [importer.take(entry) for entry in formats.read(file)]
        importer.close()
        assert loader.load(self.home).problems == {}
        return outcomes

    def one(self, **entry):
        [outcome] = self.take("config.json", {"mcpServers": {"it": entry}})
        return outcome

    def command(self, line, **entry):
        command, *args = line.split() if isinstance(line, str) else map(str, line)
        return self.one(command=command, args=args, **entry)

    def files(self):
        return {path: path.read_bytes() for path in self.home.root.rglob("*") if path.is_file()}

    @staticmethod
    def manifest(outcome):
        assert outcome.status == "imported", outcome.reason
        return yaml.safe_load(outcome.manifest)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    made = Machine(Path(tmp_path).resolve())
    monkeypatch.setenv("HOME", str(made.user))
    monkeypatch.setenv("ORCHESTRATOR_SECRET_STORE", "file")
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    return made
