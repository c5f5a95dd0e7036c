# Notion's API.
allow:
  - "api.notion.com:443"
