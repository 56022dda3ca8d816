# From the repository's root:
#   docker build -f docker/Dockerfile -t belfry:cpu .
#   docker build -f docker/Dockerfile -t belfry:cuda --target cuda .
#   docker build -f docker/Dockerfile -t belfry:torch --target torch .
ARG BASE=debian:bookworm-slim
# Any image with pip, and a C library as new as BASE's. If it lacks PyTorch, pip adds the newest.
ARG TORCH_BASE=python:3.12-slim-bookworm

FROM ${BASE} AS system
RUN printf '%s\n' 'APT::Install-Recommends "false";' 'APT::Get::Assume-Yes "true";' >/etc/apt/apt.conf.d/belfry
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update && apt-get install tini dataset-fashion-mnist libcurl4 ca-certificates libheif1 \
    '?name(^libavif[0-9]+$)' && apt-get clean && rm -r /var/lib/apt/lists/*

FROM system AS source
ARG DEBIAN_FRONTEND=noninteractive
WORKDIR /source
COPY deploy/install-packages deploy/
RUN deploy/install-packages build && apt-get install ccache dpkg-dev file
COPY . .

FROM source AS build
RUN --mount=type=cache,target=/ccache export CCACHE_DIR=/ccache \
    && cmake -S . -B /build -DBELFRY_CUDA=OFF -DCMAKE_C_COMPILER_LAUNCHER=ccache \
    && cmake --build /build --parallel "$(nproc)" \
    && cpack --config /build/CPackConfig.cmake -B /packages

FROM system AS runtime
ARG DEBIAN_FRONTEND=noninteractive
COPY --from=build /packages/*.deb /tmp/
RUN apt-get update && apt-get install /tmp/*.deb && apt-get clean && rm -r /var/lib/apt/lists/* /tmp/*.deb
# Volumes inherit these folders' modes, which let --user name anyone.
RUN useradd --uid 10001 --no-create-home --home-dir /tmp belfry && install -d -m 777 /runs /cluster
COPY docker/compose-role /usr/local/bin/
ENV HOME=/tmp
USER 10001:10001
EXPOSE 7464
ENTRYPOINT ["tini", "--", "belfry"]
CMD ["--help"]

# NVIDIA's wheels hold just the libraries that Belfry loads, and fit any base.
FROM system AS nvidia
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update && apt-get install python3-pip
RUN pip install --no-cache-dir --no-deps --target /wheels nvidia-cudnn-cu13==9.19.0.56 nvidia-cublas==13.1.0.3 \
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-nvrtc==13.0.88
RUN pip install --no-cache-dir --no-deps --target /compiler nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 \
    nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85 nvidia-cuda-runtime==13.0.96

FROM build AS build-cuda
# What a stage's last step made is copied, since buildah 1.28 mounts a stage without that step if it is cached.
COPY --from=nvidia /compiler/nvidia/cu13 /usr/local/cuda
RUN --mount=type=bind,from=nvidia,source=/wheels/nvidia,target=/libraries \
    --mount=type=cache,target=/ccache export CCACHE_DIR=/ccache \
    && cmake -S . -B /build -DBELFRY_CUDA=ON "-DCUDNN_ROOT=/libraries/cudnn;/libraries/cu13" \
        -DBELFRY_cudart_HEADERS=/usr/local/cuda/include \
    && cmake --build /build --target belfry_cuda --parallel "$(nproc)"

FROM runtime AS cuda
COPY --from=nvidia /wheels /opt/wheels
COPY --from=build-cuda /build/libbelfry-cuda.so /usr/lib/belfry/
# The NVIDIA Container Toolkit adds the driver; Kubernetes on some clouds mounts it in /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/opt/wheels/nvidia/cu13/lib:/opt/wheels/nvidia/cudnn/lib:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM source AS wheel
ARG DEBIAN_FRONTEND=noninteractive
RUN --mount=type=cache,target=/ccache CCACHE_DIR=/ccache CMAKE_C_COMPILER_LAUNCHER=ccache deploy/build-wheel /wheels

FROM ${TORCH_BASE} AS torch
COPY --from=system /usr/bin/tini-static /usr/local/bin/tini
# Copied for the same reason as the CUDA compiler.
COPY --from=wheel /wheels /wheels
RUN pip install --no-cache-dir /wheels/*.whl
RUN useradd --uid 10001 --no-create-home --home-dir /tmp belfry && install -d -m 777 /runs /cluster
COPY docker/compose-role /usr/local/bin/
# PyTorch asks for the user's name, which a number given to --user may lack.
ENV HOME=/tmp USER=belfry
USER 10001:10001
ENTRYPOINT ["tini", "--", "belfry"]
CMD ["--help"]

# Last, so that it is the default.
FROM runtime AS cpu
