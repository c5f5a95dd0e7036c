# GitHub's API, git over HTTPS, and raw files and downloads.
allow:
  - "github.com:443"
  - "api.github.com:443"
  - "codeload.github.com:443"
  - "uploads.github.com:443"
  - "*.githubusercontent.com:443"
