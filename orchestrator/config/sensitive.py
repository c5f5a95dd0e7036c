"""Which paths hold secrets, and which are later run by tools on the host, judged by name alone.

Names are compared without regard to case, because macOS opens `.ENV` when asked for `.env`.
"""

import posixpath
from itertools import pairwise

_SECRET_FOLDERS = frozenset({".ssh", ".aws", ".gnupg", ".azure", ".kube", ".password-store"})
_SECRET_PAIRS = frozenset(
    {(".docker", "config.json"), (".config", "gcloud"), (".config", "gh"), (".config", "rclone"), (".config", "sops")}
    | {(".codex", "auth.json"), (".gemini", "oauth_creds.json"), (".cargo", "credentials"), (".gem", "credentials")}
)
_SECRET_NAMES = frozenset(
    {".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".git-credentials", ".htpasswd", ".s3cfg", ".boto"}
    | {".vault-token", ".dockercfg", ".dev.vars", ".secrets", ".credentials.json", "kubeconfig"}
    | {"credentials.json", "credentials.toml", "credentials.yaml", "credentials.yml", "credentials.tfrc.json"}
    | {"secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "application_default_credentials.json"}
)
_SECRET_ENDINGS = (".env", ".key", ".p8", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".kdbx", ".keytab")
_STATE_ENDINGS = (".tfvars", ".tfvars.json", ".tfstate", ".tfstate.backup")
_ENV_STARTS = (".env.", ".env-", ".env_", ".env~", ".dev.vars.")
_KEY_STARTS = ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")
_ACCOUNT_STARTS = ("client_secret", "service-account", "service_account", "serviceaccount")
_SPECIMEN_WORDS = frozenset({"example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"})
_CERTIFICATE_WORDS = frozenset(
    {"ca", "cacert", "cacerts", "cert", "crt", "chain", "fullchain", "roots", "pub", "public"}
)
_KEY_WORDS = frozenset({"key", "privkey", "private"})

_EXECUTED_NAMES = frozenset(
    {".mcp.json", "mcp.json", "mcp_config.json", "claude_desktop_config.json", "opencode.json", "opencode.jsonc"}
    | {".claude", ".claude.json", ".codex", ".gemini", ".cursor", ".windsurf", ".continue", ".roo", ".kiro", ".amazonq"}
    | {".opencode", ".aider.conf.yml", ".agent_memory"}
    | {".vscode", ".idea", ".zed", ".devcontainer", ".devcontainer.json", ".exrc", ".nvim.lua", ".dir-locals.el"}
    | {".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml"}
    | {".gitconfig", ".envrc", ".direnv", ".mise.toml", "mise.toml", "mise.local.toml", ".mise.local.toml"}
    | {".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".profile", ".zshrc", ".zshenv", ".zprofile"}
    | {".zlogin", ".vimrc"}
)
_EXECUTED_PAIRS = frozenset(
    {(".config", "git"), (".config", "fish"), (".config", "autostart"), (".config", "systemd"), (".hg", "hgrc")}
    | {("library", "launchagents"), (".ssh", "config"), (".ssh", "authorized_keys"), (".ssh", "rc")}
)
EXECUTED_IN_GIT = frozenset({"hooks", "config", "config.worktree", "commondir"})
"""The entries of a git directory that name programs, or say where those that do are found."""

NAMING_FOLDERS = frozenset(folder for folder, _ in _SECRET_PAIRS | _EXECUTED_PAIRS)
"""Folders whose name is what makes something inside them sensitive."""


def is_secret_file(path: str) -> bool:
    """Whether the path is a file of secrets, a folder of them, or inside such a folder."""
    parts = _parts(path)
    return is_secret_name(parts[-1]) or any(is_secret_tree(*pair) for pair in pairwise(["", *parts]))


def is_host_executed(path: str) -> bool:
    """Whether a tool on the host runs, or takes commands from, what is at this path."""
    parts = _parts(path)
    if any(is_executed_tree(*pair) for pair in pairwise(["", *parts])):
        return True
    return any(part == ".git" and _is_executed_in_git(parts[at + 1 :]) for at, part in enumerate(parts))


def is_secret_tree(parent: str, name: str) -> bool:
    """Whether an entry, and all below it, is secret. Takes case-folded names."""
    return name in _SECRET_FOLDERS or (parent, name) in _SECRET_PAIRS


def is_executed_tree(parent: str, name: str) -> bool:
    """Whether an entry outside a git directory, and all below it, is executed. Takes case-folded names."""
    return name in _EXECUTED_NAMES or (parent, name) in _EXECUTED_PAIRS


def is_secret_name(name: str) -> bool:
    """Whether a file, as opposed to a folder, of this case-folded name is secret."""
    if name in _SECRET_NAMES:
        return True
    if name.startswith(_KEY_STARTS):
        return not name.endswith(".pub")
    if name.endswith(".pem"):
        words = _words(name)
        return bool(words & _KEY_WORDS) or not words & _CERTIFICATE_WORDS
    suspect = (
        name.startswith(_ENV_STARTS)
        or name.endswith(_SECRET_ENDINGS)
        or name.endswith(_STATE_ENDINGS)
        or (name.startswith(_ACCOUNT_STARTS) and name.endswith(".json"))
    )
    return suspect and not _words(name) & _SPECIMEN_WORDS


def _is_executed_in_git(below: list[str]) -> bool:
    if not below:
        return True  # As a file, `.git` says where the git directory is.
    if below[0] in ("modules", "worktrees"):
        return not EXECUTED_IN_GIT.isdisjoint(below[2:])
    return below[0] in EXECUTED_IN_GIT


def _parts(path: str) -> list[str]:
    return posixpath.normpath(path.casefold()).split("/")


def _words(name: str) -> set[str]:
    return set(name.replace("-", ".").replace("_", ".").split("."))
