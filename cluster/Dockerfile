# The image of every node, on KubeRay and on virtual machines. From the top of the checkout:
#   docker build --platform linux/amd64 --file cluster/Dockerfile --tag registry.example.com/transnets:0.2.0 .
# PyPI's torch brings its own CUDA libraries, so a node needs only the NVIDIA driver.
FROM python:3.14-slim-trixie

# Triton compiles a launcher with gcc. Ray's VM autoscaler reaches workers with ssh and rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

# A job that brings no working directory runs here, so `python rayjobs/train.py` needs no upload.
WORKDIR /opt/transnets
COPY pyproject.toml constraints.txt README.md ./
COPY transnets transnets
# boto3 is for the VM autoscaler.
RUN pip install --no-cache-dir --constraint constraints.txt . boto3 \
    && rm -rf transnets transnets.egg-info build
COPY rayjobs rayjobs
COPY configs configs

# GKE mounts the NVIDIA driver in /usr/local/nvidia, and leaves it to the image to look there.
ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
