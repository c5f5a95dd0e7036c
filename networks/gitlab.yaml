# GitLab.com's API, and git over HTTPS.
allow:
  - "gitlab.com:443"
