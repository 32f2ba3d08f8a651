# From the repository's root: docker build -f docker/Dockerfile -t pgweave .
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
# Cargo.toml names them.
COPY tests tests
RUN cargo build --release --locked

FROM debian:trixie-slim
# pg_dump and psql give an empty shard the home shard's schema. The authorities are for sslrootcert=system.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3t64 postgresql-client tzdata \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/pgweave /usr/local/bin/
USER nobody
EXPOSE 6432
ENTRYPOINT ["pgweave"]
CMD ["serve", "--config", "/etc/pgweave/pgweave.toml"]
