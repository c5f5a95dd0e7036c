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
