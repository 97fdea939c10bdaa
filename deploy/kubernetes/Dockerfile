# The image of every pod in rayjob.yaml. From the repository's root:
#
#   docker build -f deploy/kubernetes/Dockerfile -t REGISTRY/dsgd:TAG .
#
# PyTorch's wheels bring their own CUDA libraries, so one image serves CPU and GPU pods.
FROM python:3.12-slim

# Must equal rayVersion in rayjob.yaml.
ARG RAY_VERSION=2.61.0

# KubeRay's health probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

COPY requirements.txt /opt/dsgd/
RUN pip install --no-cache-dir -r /opt/dsgd/requirements.txt "ray==${RAY_VERSION}"

COPY pyproject.toml README.md /opt/dsgd/
COPY actors /opt/dsgd/actors
COPY dsgd /opt/dsgd/dsgd
COPY orchestrator /opt/dsgd/orchestrator
COPY tune_spaces /opt/dsgd/tune_spaces
RUN pip install --no-cache-dir --no-deps /opt/dsgd \
    && useradd --create-home --uid 1000 dsgd

ENV RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/dsgd

# Relative paths in the job's entrypoint start here. Copy your own files beside the examples.
COPY examples examples
