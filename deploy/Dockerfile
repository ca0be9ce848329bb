# Adds fmoe-doctor to an engine's image (Debian or Ubuntu), so that it checks the stack that will serve:
#   docker build -f deploy/Dockerfile --build-arg BASE=rocm/pytorch:latest -t my-engine:checked .
ARG BASE=debian:12

# Built on the same base, so that it needs no newer glibc than the image has.
FROM ${BASE} AS build
# hadolint ignore=DL3002
USER root
COPY . /source
# No GPU is visible while an image is built.
RUN FMOE_GPUS=all /source/scripts/doctor --version

FROM ${BASE}
COPY --from=build /source/build/bin/fmoe-doctor /usr/local/bin/fmoe-doctor
ENTRYPOINT ["fmoe-doctor"]
