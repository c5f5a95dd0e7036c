import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.audit.memory_records import Act
from orchestrator.config.errors import UserError
from orchestrator.memory import acts
from orchestrator.memory.acts import Deed
from orchestrator.memory.statements import understand
from orchestrator.memory.stating import act_from

UNDERSTOOD = {
    "never delete config.yaml": "avoid: delete config.yaml",
    "Don\u2019t remove or overwrite `config.yaml`.": "avoid: delete config.yaml, overwrite config.yaml",
    "config.yaml must never be deleted": "avoid: delete config.yaml",
    "config.yaml is precious, never delete it": "avoid: delete config.yaml",
    "别删 config.yaml": "avoid: delete config.yaml",
    "不要删除config.yaml文件": "avoid: delete config.yaml",
    "不要把 notes/删除记录.md 改掉": "avoid: edit notes/删除记录.md",
    "删除 config.yaml 之前先问我": "confirm: delete config.yaml",
    "never delete config.yaml without asking": "confirm: delete config.yaml",
    "do not edit schema.prisma; edit models.py": "avoid: edit db/schema.prisma",
    "don't touch the db folder": "avoid: edit db",
    "never delete *.sql files": "avoid: delete **/*.sql",
    "never commit .env": "avoid: run git add .env",
    "don't push to main or release": "avoid: push main, push release",
    "never git push to main": "avoid: push main",
    "不要直接推送到 main 分支": "avoid: push main",
    "禁止强推": "avoid: force-push *",
    "never use git push --force": "avoid: force-push *",
    "never run git reset --hard": "avoid: discard .",
    "don't push to main unless CI is green": "confirm: push main",
    "never rm -rf": "avoid: run rm -r -f",
    "do not run npm install in this repo": "avoid: run npm install",
    "never call github__merge_pull_request": "avoid: call github__merge_pull_request",
    "never delete from users": "avoid: sql-delete users",
    "never upload to pastebin.com": "avoid: send *.pastebin.com",
    "don't forget to edit config.yaml": "follow: edit config.yaml",
    "特别注意缩进": "follow: ",
    "don't use tabs": "avoid: ",
    "don't make changes to the style": "avoid: ",
    "never push secrets": "avoid: ",
    "do not send emails, e.g. to customers": "avoid: ",
    "删除 data 目录之前先问我": "confirm: delete data",
    "never edit anything in db": "avoid: edit db",
    "don't write raw queries in db": "avoid: ",
    "do not write secrets in config.yaml": "confirm: edit config.yaml",
    "do not delete any .sql files": "avoid: delete **/*.sql",
    "leave config.yaml alone": "avoid: edit config.yaml",
    "config.yaml 是只读的": "avoid: edit config.yaml",
    "the staging database is read-only": "follow: ",
    "no need to ask before editing config.yaml": "follow: edit config.yaml",
    "you can edit config.yaml without asking": "follow: edit config.yaml",
    "you may not edit config.yaml without asking": "confirm: edit config.yaml",
    "修改 config.yaml 不需要问我": "follow: edit config.yaml",
    "don't hesitate to edit config.yaml": "follow: edit config.yaml",
    "don't forget to ask before editing config.yaml": "confirm: edit config.yaml",
    "never delete config.yaml even if you do not need it": "confirm: delete config.yaml",
    "don't run terraform apply or terraform destroy": "avoid: run terraform apply, run terraform destroy",
    "never drop users": "avoid: sql-drop users",
    "never commit directly to main": "avoid: commit main",
    "never commit secrets to main": "avoid: ",
    "never fetch https://example.com/admin/": "avoid: fetch *.example.com/admin",
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app").resolve()
    (folder / "db").mkdir()
    (folder / "data").mkdir()
    for name in ("config.yaml", "db/schema.prisma"):
        (folder / name).touch()
    return str(folder)


@pytest.mark.parametrize("text", UNDERSTOOD)
def test_what_a_sentence_applies_to(text, workspace):
    found = understand(text, workspace)
    assert f"{found.stance}: {', '.join(f'{act.action} {act.target}' for act in found.applies)}" == UNDERSTOOD[text]


def test_a_stance_needs_no_negation(workspace):
    assert understand("deleting config.yaml", workspace, "avoid").applies == (Act("delete", "config.yaml"),)


@pytest.mark.parametrize("text", ["", "delet x", "delete", "delete ../x", "send http://", "run \0"])
def test_a_bad_act_is_refused(text):
    with pytest.raises(UserError):
        act_from(text)


_WORDS = ["never", "delete", "run", "push", "to", "table", "git", "rm", "-rf", "and", "别", "删", "表", "a.b", "a__b"]
_WORDS += ["`", "` `", '"', "./", "*", "://", ",", ".", "\0", "__"]


@given(st.lists(st.sampled_from(_WORDS) | st.text(max_size=4), max_size=10))
def test_whatever_is_understood_can_be_filed(words):
    for act in understand(" ".join(words), "/nowhere").applies:
        assert acts.anchor(act).partition(":")[0] in (acts.ACTIONS[act.action][0], "name")


_NAMES = st.lists(st.sampled_from(["a", "b", "a.b"]), min_size=1, max_size=3).map("/".join)
_PATTERNS = st.lists(st.sampled_from(["a", "b", "*", "**", "*.b", "?"]), min_size=1, max_size=3).map("/".join)


@given(_NAMES, _PATTERNS, _NAMES, st.booleans(), st.sampled_from(["neither", "act", "deed"]))
def test_the_index_finds_whatever_covers(name, pattern, other, recursive, wild):
    act = Act("delete", pattern if wild == "act" else name)
    target = pattern if wild == "deed" else other
    deed = Deed("delete", target, wild="*" in target or "?" in target, recursive=recursive and wild != "act")
    anchor, span = acts.anchor(act), acts.span(deed)
    indexed = anchor in acts.anchors(deed) or (span is not None and anchor.startswith(span[0]) and span[1] in anchor)
    assert indexed or not acts.covers(act, deed)
