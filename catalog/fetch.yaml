# Fetches web pages. It may reach any public site, so it can also send to one whatever it is given.
source: uvx://mcp-server-fetch
network: public-web
