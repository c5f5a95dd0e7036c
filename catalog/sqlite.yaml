# An SQLite database in the server's private home. For one of yours, mount its folder and change --db-path.
source: uvx://mcp-server-sqlite
args: [--db-path, /home/sandbox/database.sqlite]
install: {also: ["mcp<2"]}
