# Linear's API.
allow:
  - "api.linear.app:443"
