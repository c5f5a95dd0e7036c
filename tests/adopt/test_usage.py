import yaml

from orchestrator.adopt import usage
from orchestrator.config import loader
from orchestrator.config.home import Home


def test_narrowing_keeps_the_rules_for_a_hosts_requests(tmp_path):
    (home := Home(tmp_path)).create()
    allow = ["GET api.example.com/me/**", "unused.org", "*.net"]
    (home.servers / "a.yaml").write_text(yaml.safe_dump({"source": "uvx://a", "network": {"allow": allow}}))
    used = usage.Usage(hosts={"api.example.com:443", "b.net:443"})
    after = yaml.safe_load(usage.narrowed(loader.load(home).server("a"), used).after)
    assert after["network"] == {"allow": ["GET api.example.com:443/me/**", "b.net:443"]}
