# A knowledge graph, kept in the server's private home. It needs none of your files and no network.
source: npx://@modelcontextprotocol/server-memory
env: {MEMORY_FILE_PATH: /home/sandbox/memory.jsonl}
