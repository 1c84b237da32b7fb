# `make docker-image` builds this. docs/image.md explains the arguments.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

ARG TORCH=cu130
ARG TORCH_INDEX=auto
COPY pyproject.toml /usr/local/src/pretrain/
COPY container/install.sh container/constraints.txt /usr/local/src/pretrain/container/
RUN bash /usr/local/src/pretrain/container/install.sh dependencies

ARG COMMIT=
COPY . /usr/local/src/pretrain/
RUN bash /usr/local/src/pretrain/container/install.sh package && rm -r /usr/local/src/pretrain

ENV PATH=/usr/local/pretrain/bin:$PATH
ENTRYPOINT ["pretrain"]
