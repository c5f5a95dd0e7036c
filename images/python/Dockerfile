# The base of Python servers, and of the door. Index settings and the CA bundle stay in the first stage.
FROM python:3.13-slim AS uv
LABEL orchestrator.stage=uv
COPY settings /settings
ARG UV_VERSION
RUN . /settings/environment && python3 -m pip install --no-cache-dir --only-binary :all: --target /uv "uv==$UV_VERSION"

FROM python:3.13-slim
RUN command -v git || (apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*)
# The public image has no bytecode, and a read-only root would compile the standard library again at every start.
RUN python3 -c "import compileall, re, sysconfig; \
compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2, workers=0, rx=re.compile('/(tests?|idlelib|site-packages)/'))"
COPY --from=uv /uv/bin/uv /usr/local/bin/uv
ENTRYPOINT []
CMD []
