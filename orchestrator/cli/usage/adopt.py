"""Adding, importing and removing servers, and setting clients up."""

from orchestrator.cli.usage.arguments import JSON, TIGHTEN, Argument, Commands, arg, flag

CLIENTS = ["claude-desktop", "claude-code", "cursor", "vscode", "codex", "gemini", "cherry-studio"]


def _repeated(name: str, metavar: str, text: str) -> Argument:
    return arg(name, action="append", default=[], metavar=metavar, help=f"{text}; may be repeated")


COMMANDS: Commands = {
    "add": (
        "adding",
        "install and lock a server, and show its tools",
        "add npx://@modelcontextprotocol/server-filesystem --name notes --mount ~/notes:rw -- ~/notes",
        [
            arg(
                "source",
                metavar="SOURCE|NAME",
                help="uvx://, npx://, docker://, file:// or a URL, or a reviewed server such as git",
            ),
            arg("--name", metavar="NAME", help="default: taken from the source"),
            _repeated("--mount", "PATH[:rw]", "a file or folder to show it, read-only unless :rw"),
            _repeated("--allow", "HOST:PORT", "where it may connect"),
            _repeated("--env", "KEY=VALUE", "a variable"),
            _repeated("--secret", "ENV=NAME", "a variable, or a URL's header, filled from the secret store"),
            arg(
                "--learn",
                nargs="?",
                const="10m",
                metavar="TIME",
                help="allow and log public hosts for a time (10m), then propose a list",
            ),
            JSON,
            arg("passed_on", nargs="*", metavar="ARG", help="the server's own arguments, after --"),
        ],
    ),
    "remove": (
        "adding",
        "remove a server with its lock entry, logs and packages",
        "remove notes",
        [
            arg("server", metavar="SERVER"),
            flag("--purge", text="delete its private homes instead of setting them aside"),
            JSON,
        ],
    ),
    "import": (
        "importing",
        "write manifests for the servers that your clients, a catalog or a Compose file list",
        "import --dry-run .vscode/mcp.json",
        [
            arg("files", nargs="*", metavar="FILE", help="default: the clients on this machine"),
            flag("--dry-run", text="only show the manifests"),
            JSON,
        ],
    ),
    "install": (
        "installing",
        "point a client at the orchestrator",
        "install claude-desktop --remove-originals",
        [
            arg("client", choices=CLIENTS),
            flag("--remove-originals", text="take out the entries that were imported, without asking"),
            flag("--undo", text="take the orchestrator out and put the originals back"),
            arg("--file", metavar="FILE", help="another configuration of that client, such as a project's"),
            TIGHTEN,
            arg("--workspace", metavar="FOLDER", help="the project to work on, for a client that names none"),
            JSON,
        ],
    ),
    "completion": (
        "completion",
        "print a shell's completion script",
        "completion bash > ~/.local/share/bash-completion/completions/orchestrator",
        [arg("shell", choices=["bash", "zsh", "fish"])],
    ),
}
