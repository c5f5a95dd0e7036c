# The browser. Index settings and the CA bundle stay in the first stage, where no package's own code runs.
FROM node:24-slim AS packages
LABEL orchestrator.stage=packages
COPY settings /settings
COPY package.json package-lock.json /opt/browser/
RUN cd /opt/browser && NODE_EXTRA_CA_CERTS=/settings/ca.pem \
    npm ci --userconfig /settings/npmrc --ignore-scripts --no-audit --no-fund --no-update-notifier

FROM node:24-slim
RUN apt-get update && apt-get install -y --no-install-recommends \
    chromium-headless-shell fontconfig fonts-liberation fonts-noto-cjk fonts-noto-color-emoji fonts-noto-core \
    && rm -rf /var/lib/apt/lists/* && ln -s /usr/lib/chromium/chromium-headless-shell /usr/local/bin/chromium
# A layer keeps whole seconds of a folder's time, so a cache made in the same step as the fonts would count as stale.
RUN fc-cache --force --system-only
COPY --from=packages /opt/browser /opt/browser
COPY *.mjs /opt/browser/
ENTRYPOINT []
CMD ["node", "/opt/browser/server.mjs"]
