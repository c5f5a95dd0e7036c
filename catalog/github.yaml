# GitHub's issues, pull requests and files, through the archived reference server. It reaches GitHub and nothing else.
# To keep the token out of the sandbox: orchestrator secret bind github --host api.github.com
source: npx://@modelcontextprotocol/server-github
env: {GITHUB_PERSONAL_ACCESS_TOKEN: "${secret:github}"}
network: github
