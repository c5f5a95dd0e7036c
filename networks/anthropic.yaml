# Anthropic's API.
allow:
  - "api.anthropic.com:443"
