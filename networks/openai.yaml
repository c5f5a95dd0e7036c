# OpenAI's API.
allow:
  - "api.openai.com:443"
