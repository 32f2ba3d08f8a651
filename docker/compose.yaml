# Four shards behind pgweave, for trying it out: the passwords are examples.
#   docker compose -f docker/compose.yaml up --build
#   psql postgresql://app:app@127.0.0.1:6432/app
name: pgweave

x-shard: &shard
  image: postgres:17
  command: [postgres, -c, max_prepared_transactions=100]
  environment:
    POSTGRES_PASSWORD: postgres
  configs:
    - source: init-shard
      target: /docker-entrypoint-initdb.d/init-shard.sql
  healthcheck:
    # Over TCP, because the server that runs the init script listens only on a socket.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
    interval: 2s
    retries: 30

services:
  pgweave:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    ports: ["127.0.0.1:6432:6432"]
    volumes: ["./pgweave.toml:/etc/pgweave/pgweave.toml:ro"]
    depends_on:
      s0: { condition: service_healthy }
      s1: { condition: service_healthy }
      s2: { condition: service_healthy }
      s3: { condition: service_healthy }
  s0:
    <<: *shard
    volumes: ["s0:/var/lib/postgresql/data"]
  s1:
    <<: *shard
    volumes: ["s1:/var/lib/postgresql/data"]
  s2:
    <<: *shard
    volumes: ["s2:/var/lib/postgresql/data"]
  s3:
    <<: *shard
    volumes: ["s3:/var/lib/postgresql/data"]

configs:
  init-shard:
    file: ./init-shard.sql

volumes:
  s0:
  s1:
  s2:
  s3:
