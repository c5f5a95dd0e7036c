"""From a server's mounts to the binds of one sandbox."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.manifest import Mount
from orchestrator.config.sensitive import NAMING_FOLDERS
from orchestrator.config.server import Server
from orchestrator.sandbox.mounts import ledger, roots, watch
from orchestrator.sandbox.mounts.folders import ancestors, identity, inside, trace
from orchestrator.sandbox.mounts.leads import Leads, own_files
from orchestrator.sandbox.mounts.patterns import Patterns
from orchestrator.sandbox.mounts.roots import Root
from orchestrator.sandbox.mounts.tree import Finding, Tree
from orchestrator.sandbox.runtime import Bind

MAX_BINDS = 500
"""A repository needs about ten. Runtimes slow down with the square of the number, and each takes a descriptor."""


@dataclass
class Plan:
    roots: list[Root] = field(default_factory=list)
    trees: dict[Tree, list[Finding]] = field(default_factory=dict)
    leads: Leads = field(default_factory=lambda: Leads({}))
    binds: list[Bind] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    protected: list[str] = field(default_factory=list)
    resources: ExitStack = field(default_factory=ExitStack)


def make(server: Server, mounts: Sequence[Mount], home: Home, forbidden: Sequence[Path]) -> Plan:
    """Blocks while it scans. The trees are being watched when it returns."""
    with ledger.edited(home) as known:
        plan = Plan(roots.resolve(server, mounts, home, known), leads=Leads(known.secrets))
    with ExitStack() as resources:
        try:
            fixed = _seed(plan, server, home, forbidden)
            plan.trees = _scan([_open(root, plan, resources) for root in plan.roots if root.is_dir], plan.leads)
        except OSError as error:
            raise UserError(f"The mounts of {server.file} cannot be read: {error}. Check their permissions.") from None
        _bind(plan, fixed)
        remember(plan, home)
        plan.resources = resources.pop_all()
    return plan


def remember(plan: Plan, home: Home) -> None:
    with ledger.edited(home) as known:
        for tree in plan.trees:
            known.remember(tree.secrets)


def _seed(plan: Plan, server: Server, home: Home, forbidden: Sequence[Path]) -> list[str]:
    """Note what is sensitive for being where it is. Returns those paths."""
    # An engine makes its socket anew at each start, so a mask on the socket alone would not last.
    sealed = [home.root, home.state, home.journal, *(socket.resolve().parent for socket in forbidden)]
    for folder in sealed:
        with suppress(OSError):
            plan.leads.sealed.add(identity(folder.stat()))
    own = own_files(server, home)
    if server.manifest.source.kind == "file":
        source = str(server.path(server.manifest.source.target))
        own += [source] if all(trace(source)[0] != root.real for root in plan.roots) else []
    for root in plan.roots:
        plan.leads.add_enclosing(root.real)
    plan.leads.add("way", str(home.root))
    return [*(str(folder.resolve()) for folder in sealed), *(plan.leads.add("executed", path) for path in own)]


def _nested(root: Root, plan: Plan) -> list[str]:
    """The real paths in this mount that another mount lies over."""
    others = (other.target for other in plan.roots if other is not root and inside(other.target, root.target))
    return [root.real + target[len(root.target) :] for target in others]


def _open(root: Root, plan: Plan, resources: ExitStack) -> Tree:
    tree = Tree(root, plan.leads, _nested(root, plan))
    resources.callback(os.close, tree.descriptor)
    tree.watcher = watch.open_watcher(root.real)
    resources.callback(tree.watcher.close)
    return tree


def _scan(trees: list[Tree], leads: Leads) -> dict[Tree, list[Finding]]:
    found = {tree: tree.survey() for tree in trees}
    while leads.places or leads.linked:
        places, leads.places = leads.places, []
        linked, leads.linked = leads.linked, False
        for tree in trees:
            below = [place for place in places if place != tree.root.real]
            found[tree] += tree.survey() if linked else tree.examine(below)
    leads.closed = True
    for findings in found.values():
        leads.sealed.update(identity(each.status) for each in findings if each.kind == "sealed")
    return {tree: list({each[:2]: each for each in findings}.values()) for tree, findings in found.items()}


def _bind(plan: Plan, fixed: list[str]) -> None:
    findings = {tree.root.target: found for tree, found in plan.trees.items()}
    for root in plan.roots:
        executed = root.real.casefold() in plan.leads.targets["executed"] and root.is_dir
        locked = root.writable and executed and not Patterns(root.mount.unprotect).cover("")
        top = Bind(root.target, "ro" if locked else root.mount.mode, Path(root.real), root.is_dir)
        masks = list(_masks(root, top, findings.get(root.target, []), fixed, _nested(root, plan)))
        plan.binds += [top, *masks]
        plan.hidden += [bind.target for bind in masks if bind.mode == "hidden"]
        plan.protected += [root.target] if locked else [bind.target for bind in masks if bind.mode == "ro"]
        if len(plan.binds) > MAX_BINDS:
            raise UserError(
                f"{root.real} has over {MAX_BINDS:,} paths to hide or protect, such as {plan.binds[-1].target}. "
                "Mount a smaller folder, or list harmless ones under the mount's `reveal` or `unprotect`."
            )
    plan.binds.sort(key=lambda bind: bind.target.split("/"))


def _masks(root: Root, top: Bind, findings: list[Finding], fixed: list[str], nested: list[str]) -> Iterator[Bind]:
    """A symlink gets none, since a bind would land on its target."""
    solid = [each for each in findings if each.link is None]
    hidden = {each.path: each for each in solid if each.kind not in ("executed", "anchor")}
    protected = {each.path: each for each in solid if each.kind == "executed" and top.mode == "rw"}
    anchors = _anchors(root, solid, fixed, nested) if top.mode == "rw" else set()
    for path in sorted(hidden.keys() | protected.keys() | anchors):
        above = list(ancestors(path))
        if not hidden.keys().isdisjoint(above):
            continue
        if path in hidden:
            yield Bind(root.shown(path), "hidden", None, hidden[path].is_dir)
        elif protected.keys().isdisjoint(above):
            mask = protected.get(path)
            yield Bind(root.shown(path), "ro" if mask else "rw", Path(path), mask.is_dir if mask else True)


def _anchors(root: Root, findings: list[Finding], fixed: list[str], nested: list[str]) -> set[str]:
    """Folders to bind onto themselves, which stops their renaming. Few, as a rename cannot cross a bind either."""
    held = [*nested, *({each.path for each in findings} & set(fixed))]
    anchors = {folder for path in held for folder in ancestors(path)}
    for each in findings:
        if each.kind == "anchor":
            anchors |= {each.path, *(folder for folder in ancestors(each.path) if "/.git/" in folder)}
        elif os.path.basename(parent := os.path.dirname(each.path)).casefold() in NAMING_FOLDERS:
            anchors.add(parent)
    return {path for path in anchors if path != root.real and inside(path, root.real) and os.path.isdir(path)}
