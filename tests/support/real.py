"""The reference servers, as a user would add them."""

import subprocess

WORKSPACE = [{"path": "${workspace}", "mode": "rw"}]


def add_time(orchestrator):
    orchestrator.add("time", "uvx://mcp-server-time@2026.10.19")


def add_git(orchestrator):
    orchestrator.add("git", "uvx://mcp-server-git@2026.10.19", args=["--repository", "${workspace}"], mounts=WORKSPACE)


def add_files(orchestrator):
    source = "npx://@modelcontextprotocol/server-filesystem@2026.8.31"
    orchestrator.add("files", source, args=["${workspace}"], mounts=WORKSPACE)


def add_fetch(orchestrator, *ports):
    """The server has a guard of its own, which refuses loopback unless it is told not to."""
    network = {"allow": [f"localhost:{port}" for port in ports]}
    orchestrator.add("fetch", "uvx://mcp-server-fetch@2026.10.24", args=["--allow-private-ips"], network=network)


def add_sqlite(orchestrator):
    manifest = {"args": ["--db-path", "${workspace}/app.db"], "mounts": WORKSPACE, "install": {"also": ["mcp<2"]}}
    orchestrator.add("db", "uvx://mcp-server-sqlite", **manifest)


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def repository(folder, files):
    git(folder, "init", "-q", "-b", "main")
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    git(folder, "add", ".")
    git(folder, "commit", "-q", "-m", "The first commit")
