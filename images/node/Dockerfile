# The base of Node servers. The public image has neither git nor the system's CA bundle.
FROM node:24-slim
RUN command -v git || (apt-get update && apt-get install -y --no-install-recommends ca-certificates git && rm -rf /var/lib/apt/lists/*)
ENTRYPOINT []
CMD []
