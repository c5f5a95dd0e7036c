# Reads and writes the workspace's files. It has no network.
source: npx://@modelcontextprotocol/server-filesystem
args: ["${workspace}"]
mounts:
  - {path: "${workspace}", mode: rw}
