# The writer and the server in one image. Build it from the repository's root; docs/docker.md has the arguments.

# Any Debian or Ubuntu whose python3 is 3.11 or later.
ARG BASE=debian:bookworm-slim

# `--build-context wheels=DIR` replaces this stage with a folder of wheels, which are installed first.
FROM scratch AS wheels
COPY LICENSE /

FROM ${BASE}
USER root

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates espeak-ng ffmpeg python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH

# With no wheel and no index, torch is the usual build, which brings its own CUDA libraries.
ARG TORCH_INDEX=
RUN --mount=type=bind,from=wheels,target=/wheels \
    find /wheels -name '*.whl' -exec pip install --no-cache-dir {} + \
    && pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch

# Triton compiles a launcher for each GPU kernel when it is first used.
RUN if pip show --quiet triton 2>/dev/null; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends gcc libc6-dev python3-dev \
        && rm -rf /var/lib/apt/lists/*; \
    fi

# An empty project brings the dependencies, so that a change to the source leaves this layer as it is.
ARG EXTRAS=all
WORKDIR /src
COPY pyproject.toml LICENSE ./
RUN mkdir shardwriter stream && touch README.md \
    && pip install --no-cache-dir ".[${EXTRAS}]" \
    && pip uninstall --yes speechshards

COPY . .
RUN pip install --no-cache-dir --no-deps . \
    && useradd --uid 10001 --user-group --home-dir /cache --no-create-home speech \
    && install --directory --mode 1777 /cache /models /work

# Any user may write to these three, so `--user` can match the owner of a mounted folder.
ENV HOME=/cache NUMBA_CACHE_DIR=/cache/numba HF_HOME=/models \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility PYTHONUNBUFFERED=1
WORKDIR /work
USER 10001:10001
EXPOSE 8000

# tini passes SIGTERM on, even while Python is still starting, and reaps the children of a killed worker.
ENTRYPOINT ["tini", "-s", "--"]
CMD ["shardwriter", "--help"]
