# From the repository's root: docker build --file deploy/Dockerfile --target cpu --tag weft:cpu .
# The cuda target needs --build-arg BUILDER=nvidia/cuda:13.0.0-cudnn-devel-ubuntu24.04, which has nvcc.
ARG BUILDER=debian:bookworm-slim

FROM $BUILDER AS build
WORKDIR /src
COPY . .
# Uses the package that ./dev package left, unless a source has changed since.
RUN set -eu; \
    package=$(ls -t build/weft-*-linux-x86_64.tar.gz 2>/dev/null | head -n 1); \
    if [ -z "$package" ] || [ -n "$(find . -type f -newer "$package")" ]; then \
      apt-get update; \
      apt-get install --yes --no-install-recommends ca-certificates curl; \
      rm -rf build; \
      package=$(./dev package); \
    fi; \
    mkdir -p /opt/weft /volumes/state /volumes/secret; \
    tar --extract --file "$package" --directory /opt/weft --strip-components 1 --no-same-owner

FROM debian:bookworm-slim AS cpu
COPY --from=build /opt/weft /opt/weft
# A new volume takes its owner from the folder that it is mounted on.
COPY --from=build --chown=10001:10001 /volumes /var/lib/weft
ENV PATH=/opt/weft/bin:$PATH
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["weft"]

FROM nvidia/cuda:13.0.0-cudnn-runtime-ubuntu24.04 AS cuda
COPY --from=build /opt/weft /opt/weft
RUN test -e /opt/weft/lib/weft/libweft_cuda.so || { echo "this package was built without nvcc" >&2; exit 1; }
ENV PATH=/opt/weft/bin:$PATH
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["weft"]
