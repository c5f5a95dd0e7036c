# Reads and commits to the workspace's repository. It has no network, so it cannot push.
source: uvx://mcp-server-git
args: [--repository, "${workspace}"]
mounts:
  - {path: "${workspace}", mode: rw}
