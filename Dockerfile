# The runtime image needs only libstdc++ and a glibc as new as the build image's.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
WORKDIR /build
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=symbols cargo install --locked --path . --profile "$PROFILE" --root /out \
    && mkdir -p /owned/data

FROM ${RUNTIME_IMAGE}
COPY --from=build /out/bin/leasehold /usr/local/bin/leasehold
COPY --from=build --chown=10001:10001 /owned/ /
USER 10001:10001
ENV LEASEHOLD_BIND=0.0.0.0 LEASEHOLD_DIR=/data LEASEHOLD_HTTP_PORT=9121
VOLUME /data
EXPOSE 6379 9121
# The start period covers the wait after a power loss.
HEALTHCHECK --interval=5s --timeout=3s --start-period=2m CMD ["/usr/local/bin/leasehold", "ping"]
# With no shell in between, SIGTERM reaches the server.
ENTRYPOINT ["/usr/local/bin/leasehold"]
