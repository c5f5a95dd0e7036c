# Any public web site, but no private address. A server with this can send what it reads to anyone.
allow:
  - "*:443"
  - "*:80"
