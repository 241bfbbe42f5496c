# Build from the repository's root: docker build --file deploy/Dockerfile --tag streamverify .
FROM python:3.14-slim

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --root-user-action=ignore '/source[postgresql,wyoming]' \
    && useradd --uid 10001 --home-dir /var/lib/streamverify streamverify \
    && install --directory --mode 700 --owner streamverify /var/lib/streamverify

# The home directory holds installed models, compiled kernels and a SQLite store.
USER streamverify
WORKDIR /var/lib/streamverify
VOLUME /var/lib/streamverify
ENV NUMBA_CACHE_DIR=/var/lib/streamverify/.cache/numba
ENTRYPOINT ["streamverify"]
