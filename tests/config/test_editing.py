import pytest
import yaml

from orchestrator.config.editing import Edit

NEW = {"network": {"allow": ["a.com:443"]}, "tools": {"allow": ["x"]}}


@pytest.mark.parametrize(
    "text",
    [
        "# top\nsource: uvx://a  # why\n",
        "# top\r\nsource: uvx://a  # why\r\nargs:\r\n  - b",
        "\ufeff# top\nnetwork:\n  allow:\n    - '*:443'\n# why\nsource: uvx://a\n",
        "# top\n{source: 'uvx://a', network: none}  # why\n",
        "# top\n---\nnetwork: github  # why\nsource: >-\n  uvx://a\n",
    ],
)
def test_only_the_given_keys_change(tmp_path, text):
    (file := tmp_path / "a.yaml").write_bytes(text.encode())
    Edit.setting(file, NEW).save()
    after = file.read_bytes().decode()
    assert yaml.safe_load(after) == yaml.safe_load(text) | NEW
    assert ("# top" in after, "# why" in after, "\r\n" in after) == (True, True, "\r\n" in text)


@pytest.mark.parametrize("tools", ["tools:\n  # why\n  deny: [b]\n", "tools: {deny: [b], allow: [c]}  # why\n"])
def test_a_key_inside_another_leaves_its_neighbours(tmp_path, tools):
    (file := tmp_path / "a.yaml").write_text(f"{tools}source: uvx://a\n")
    after = Edit.setting(file, {"tools.allow": ["a"]}).after
    assert yaml.safe_load(after) == {"source": "uvx://a", "tools": {"deny": ["b"], "allow": ["a"]}}
    assert "# why" in after
