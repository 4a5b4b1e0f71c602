# One static binary for the hub, the agent and the command line. It builds for the platform that it runs on, so
# `docker buildx build --platform linux/amd64,linux/arm64` makes both.

# Rust, a C compiler, a static C library, and a way to get the crates.
ARG BUILDER=rust:1.95-bookworm
# Has /etc/ssl/certs/ca-certificates.crt.
ARG CERTIFICATES=${BUILDER}
# Has a static /towline. Naming another image skips the compiling.
ARG BINARY=compiled

FROM ${BUILDER} AS compiled
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs ./
COPY .cargo .cargo
COPY proto proto
COPY agent-chart agent-chart
COPY src src
RUN cargo rustc --locked --profile image --package towline --bin towline -- -C target-feature=+crt-static \
    && cp target/image/towline /towline

FROM ${BINARY} AS binary
FROM ${CERTIFICATES} AS certificates

FROM scratch
COPY --from=certificates /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=binary /towline /usr/local/bin/
COPY agent-chart /agent-chart
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["towline"]
