# Slack's Web API and files.
allow:
  - "slack.com:443"
  - "api.slack.com:443"
  - "files.slack.com:443"
