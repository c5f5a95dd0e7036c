# GitHub's issues, pull requests and files, through the archived reference server. It reaches GitHub and nothing else.
source: npx://@modelcontextprotocol/server-github
env: {GITHUB_PERSONAL_ACCESS_TOKEN: "${secret:github}"}
network: github
