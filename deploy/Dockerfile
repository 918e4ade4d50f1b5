# Build from the repository's root:
#   docker build -f deploy/Dockerfile -t latentcast:cpu .
#   docker build -f deploy/Dockerfile -t latentcast:cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu

FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /opt/latentcast/source
COPY constraints.txt .

FROM base AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --constraint constraints.txt --no-deps ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch

# PyPI's torch brings the CUDA libraries, and the node brings the driver.
FROM base AS cuda
# Triton compiles a launcher for each kernel at run time.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -r /var/lib/apt/lists
RUN pip install --constraint constraints.txt torch
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM ${DEVICE}
COPY . .
RUN pip install --constraint constraints.txt ".[serve,train,s3]"
# Unless it finds this file at home, Ray asks the cloud metadata addresses where it runs.
RUN install -d -m 0775 /opt/latentcast/home /opt/latentcast/store \
    && echo "{}" > /opt/latentcast/home/ray_bootstrap_config.yaml
# With statistics off, a Ray head would still post a report to say so. The empty URL stops that.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
# Every cache is under /tmp, so that the rest of the file system can be read-only.
ENV HOME=/opt/latentcast/home USER=latentcast LATENTCAST_HOME=/opt/latentcast/store \
    XDG_CACHE_HOME=/tmp/cache TRITON_CACHE_DIR=/tmp/cache/triton NUMBA_CACHE_DIR=/tmp/cache/numba \
    PYTHONUNBUFFERED=1
WORKDIR /opt/latentcast/home
USER 10001:0
CMD ["latentcast", "serve"]
