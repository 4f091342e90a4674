# Every image, told apart by EXTRAS, ADDED, PACKAGES and VARIANT; docker/build names the four. torch's wheels
# carry CUDA, so the GPU images need no other base. BASE is any Debian or Ubuntu image with Python 3.11, its
# headers and its venv module.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
ARG VARIANT=full

FROM ${BASE} AS requirements
ARG EXTRAS
COPY pyproject.toml docker/requirements.py /
RUN python3 /requirements.py ${EXTRAS} > /requirements.txt

FROM ${BASE} AS added
ARG ADDED
COPY pyproject.toml docker/requirements.py /
RUN python3 /requirements.py ${ADDED} > /added.txt

FROM ${BASE} AS wheel
COPY . /source
RUN python3 -m venv /tools \
 && /tools/bin/pip install --no-cache-dir --no-deps --target /opt/uavseg /source

FROM ${BASE} AS system
# rasterio's wheels link to libexpat, which the slim Python images leave out.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libexpat1 \
 && apt-get clean \
 && rm -r /var/lib/apt/lists/*

# The libraries come first and alone, so a change to uavseg rebuilds and ships one small layer.
FROM system AS libraries
ARG VARIANT
COPY --from=requirements /requirements.txt /opt/
COPY constraints.txt /opt/
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir --constraint /opt/constraints.txt --requirement /opt/requirements.txt \
      $([ "${VARIANT}" = full ] || echo --no-compile) \
 && /opt/venv/bin/pip uninstall --yes pip \
 && echo /opt/uavseg > /opt/venv/lib/python3.11/site-packages/uavseg.pth \
 && printf '#!/bin/sh\nexec python3 -m uavseg_cli "$@"\n' > /opt/venv/bin/uavseg \
 && chmod 755 /opt/venv/bin/uavseg

FROM libraries AS full
# ADDED extras get a layer of their own, so that both GPU images share the gigabytes above.
COPY --from=added /added.txt /opt/
RUN /opt/venv/bin/python3 -m ensurepip \
 && /opt/venv/bin/pip3 install --no-cache-dir --constraint /opt/constraints.txt --requirement /opt/added.txt \
 && /opt/venv/bin/python3 -m pip uninstall --yes pip
ARG PACKAGES
RUN if [ -n "${PACKAGES}" ]; then \
      apt-get update && apt-get install --yes --no-install-recommends ${PACKAGES} && rm -r /var/lib/apt/lists/*; \
    fi
COPY --from=wheel /opt/uavseg /opt/uavseg

FROM libraries AS trimmed
RUN apt-get update && apt-get install --yes --no-install-recommends binutils
COPY docker/trim /
RUN /trim /opt/venv/lib/python3.11/site-packages

FROM system AS slim
COPY --from=trimmed /opt/venv /opt/venv
COPY --from=wheel /opt/uavseg /opt/uavseg
# A pod cannot write bytecode, and needs it only for the modules that it loads.
RUN /opt/venv/bin/python3 -c "import uavseg_cli.main, uavseg_serving.api, uavseg_serving.server.run, \
    uavseg_serving.deploy.reconciler, boto3.s3.transfer, onnxruntime, openvino"

FROM ${VARIANT}
# Only /tmp is written to. USER spares libraries the look-up of a UID that has no account.
ENV PATH=/opt/venv/bin:/usr/local/nvidia/bin:/usr/local/bin:/usr/bin:/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    HOME=/tmp \
    USER=uavseg \
    UAVSEG_HOME=/tmp/uavseg \
    AWS_EC2_METADATA_DISABLED=true \
    GIT_PYTHON_REFRESH=quiet \
    PYTHONUNBUFFERED=1
WORKDIR /tmp
USER 65532:65532
ENTRYPOINT ["uavseg"]
