# This file has not been run: no image has been built from it yet.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked && cp target/release/ambit /usr/local/bin/

FROM debian:bookworm-slim
# bubblewrap and Python are the code sandbox.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates python3 python3-pip \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/ambit ambit
COPY --from=build /usr/local/bin/ambit /usr/local/bin/

USER 10001:10001
# An ambit.toml that is mounted here is read.
WORKDIR /var/lib/ambit
ENV AMBIT_LISTEN=0.0.0.0:8080 AMBIT_DATA_DIR=/var/lib/ambit/data
VOLUME /var/lib/ambit
EXPOSE 8080
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python3", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/readyz', timeout=5)"]
ENTRYPOINT ["ambit"]
CMD ["serve"]
