# The image holds one static binary, which is the hub, the agent and the command line. The build
# compiles for the platform that it runs on, so
# `docker buildx build --platform linux/amd64,linux/arm64` makes an image for each.

# The BUILDER image needs Rust, a C compiler, a static glibc of 2.36 or later, and a way to download
# crates.
ARG BUILDER=rust:1.95-bookworm
# The CERTIFICATES image must have /etc/ssl/certs/ca-certificates.crt.
ARG CERTIFICATES=${BUILDER}
# The BINARY image must have a static binary at /towline. If you name an image of your own, nothing
# is compiled.
ARG BINARY=compiled

FROM ${BUILDER} AS compiled
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs ./
COPY .cargo .cargo
COPY proto proto
COPY agent-chart agent-chart
COPY src src
# Packed relocations save over a megabyte. They need glibc 2.36, so the binary is tried at once.
RUN cargo rustc --locked --profile image --package towline --bin towline -- -C target-feature=+crt-static \
        -C link-arg=-Wl,-z,pack-relative-relocs \
    && cp target/image/towline /towline \
    && /towline --version

FROM ${BINARY} AS binary
FROM ${CERTIFICATES} AS certificates

FROM scratch
COPY --from=certificates /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=binary /towline /usr/local/bin/
COPY agent-chart /agent-chart
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["towline"]
