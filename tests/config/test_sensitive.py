import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.sensitive import is_host_executed, is_secret_file

SECRET = """.env app/.env.local .ENV prod.env .env.production .env~ id_rsa keys/id_ed25519_work server.key tls/key.pem
    ca-key.pem aws.pem /home/a/.ssh /home/a/.ssh/known_hosts .aws/credentials .docker/config.json .config/gh/hosts.yml
    .npmrc terraform.tfstate client_secret_1.json a/../.env .env/""".split()  # noqa: SIM905
PLAIN = """.env.example .env.sample example.env .env.local.template id_rsa.pub certifi/cacert.pem fullchain.pem env.py
    .env/bin/python config.json .docker/Dockerfile credentials.py src/credentials/index.ts .ssh/../README.md""".split()  # noqa: SIM905
EXECUTED = """.git .git/hooks .git/hooks/pre-commit .git/config a/.GIT/Config .git/commondir .git/config.worktree
    .git/modules/lib/x/config .git/modules/x/hooks/post-checkout .git/worktrees/w/commondir .mcp.json .cursor/mcp.json
    .vscode/tasks.json .claude/settings.json .envrc .husky/pre-commit .agent_memory/x .git/refs/../config""".split()  # noqa: SIM905
INERT = """.git/index .git/HEAD .git/refs/heads/config .git/refs/heads/hooks/x .gitignore config src/hooks/use.ts
    .git/modules/config/HEAD README.md .vscodeignore""".split()  # noqa: SIM905


@pytest.mark.parametrize("path", SECRET + PLAIN)
def test_secret_files(path):
    assert is_secret_file(path) == (path in SECRET)


@pytest.mark.parametrize("path", EXECUTED + INERT)
def test_what_the_host_executes(path):
    assert is_host_executed(path) == (path in EXECUTED)


@given(st.text(), st.sampled_from(SECRET), st.sampled_from(EXECUTED))
def test_no_parent_folder_or_case_makes_a_path_harmless(parent, secret, executed):
    assert is_secret_file(f"{parent}/{secret.upper()}")
    assert is_host_executed(f"{parent}/{executed.swapcase()}")
