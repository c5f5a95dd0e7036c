"""What to tell the person when an install sandbox reports a failure."""

import re2

from orchestrator.config.server import Server
from orchestrator.sandbox.packages import hosts
from orchestrator.sandbox.packages.workshop import Answer

_MAX_HOSTS = 5
_REPORTED = {
    "build": "the build of {subject} failed",
    "incomplete": "it needs packages that only its build revealed. Add them to install.also in {file}",
    "old": "it needs {subject}. Use a newer one, or name an older version in {file}",
    "foreign": "{subject} does not come from an index with a hash, as every dependency must. Choose another version",
    "lock": "its entry in orchestrator.lock is damaged. Remove the entry and run: orchestrator lock",
}
_TAMPERED = (
    "a downloaded file does not match its hash, so nothing was installed. The file has changed on the index or on "
    "the way: find out why before you lock it again"
)
_RECOGNISED = [
    (re2.compile(f"(?i){pattern}"), message)
    for pattern, message in {
        r"hash mismatch|EINTEGRITY": _TAMPERED,
        r"invalid peer certificate|certificate.verify|SELF_SIGNED|UNABLE_TO_(GET|VERIFY)": (
            "the index's certificate is not trusted. Set SSL_CERT_FILE to your CA bundle"
        ),
        r"\bE40[13]\b|ENEEDAUTH|40[13]:? (Unauthorized|Forbidden)": (
            "the index refused access. Check the credentials in your uv, pip or npm settings"
        ),
        r"failed to fetch|error sending request|ECONN|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|\bE50\d|"
        r"FETCH_ERROR": "the index could not be reached. Check the network, and your uv, pip or npm settings",
        r"not found in the (package registry|provided)|\bE404\b": (
            "a package was not found in your indexes. Check its name in {file}"
        ),
        r"does not satisfy Python|requires Python ?[>=~]": (
            "it needs a newer Python than the sandbox's {subject}. Use a newer one, or name an older version in {file}"
        ),
        r"there is no version of|\bETARGET\b": "that version does not exist. Check the version in {file}",
        r"EALLOW|URL dependenc": _REPORTED["foreign"].format(subject="a dependency"),
    }.items()
]


def explain(server: Server, answer: Answer) -> str:
    cause = _cause(answer).format(subject=answer.subject, file=server.file)
    lines = [f"Cannot install {server.name} ({server.manifest.source}): {cause}.", answer.detail]
    if answer.denied and answer.error == "build":
        denied = answer.denied[:_MAX_HOSTS]
        entries = ", ".join(f'"{each}"' for each in [*server.manifest.install.network.allow, *denied])
        lines.append(f"It was refused {', '.join(denied)}. If you trust it with that, put this in {server.file}:")
        lines.append(f"install: {{network: {{allow: [{entries}]}}}}")
    return "\n".join(filter(None, lines))


def _cause(answer: Answer) -> str:
    if answer.error in _REPORTED:
        return _REPORTED[answer.error]
    if answer.denied:
        denied = ",".join(answer.denied[:_MAX_HOSTS]).replace("{", "").replace("}", "")
        return f"{denied} is not one of your indexes. If an index keeps its files there, set {hosts.VARIABLE}={denied}"
    found = (message for pattern, message in _RECOGNISED if pattern.search(answer.detail))
    return next(found, "the package manager failed")
