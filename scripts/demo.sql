-- A help desk with 40 tenants. `tenants` and `tickets` are distributed by tenant_id, so all of a tenant's rows are on
-- one shard. `plans` is a reference table, so every shard has a full copy.

CREATE TABLE plans (
    plan_id int PRIMARY KEY,
    name    text NOT NULL
);
CREATE TABLE tenants (
    tenant_id int PRIMARY KEY,
    name      text NOT NULL,
    plan_id   int NOT NULL
);
CREATE TABLE tickets (
    tenant_id int NOT NULL,
    ticket_id int NOT NULL,
    status    text NOT NULL,
    minutes   int NOT NULL,
    opened_at timestamp NOT NULL,
    PRIMARY KEY (tenant_id, ticket_id)
);

\echo '== Place the tables'
\set ECHO queries
SELECT create_reference_table('plans') \g /dev/null
SELECT create_distributed_table('tenants', 'tenant_id') \g /dev/null
SELECT create_distributed_table('tickets', 'tenant_id', colocate_with => 'tenants') \g /dev/null
\set ECHO none

INSERT INTO plans VALUES (0, 'free'), (1, 'team'), (2, 'enterprise');

INSERT INTO tenants
SELECT n, 'Tenant ' || n, n % 3 FROM generate_series(1, 40) AS n;

INSERT INTO tickets
SELECT 1 + n % 40, n, (ARRAY['open', 'waiting', 'solved'])[1 + n % 7 % 3], 5 + n * 37 % 115,
       timestamp '2025-01-01' + n * interval '47 minutes'
FROM generate_series(1, 10000) AS n;

-- Each query is kept in a psql variable, so that the script can print, run and explain the same text.
\set routed 'SELECT t.name, k.status, count(*) AS tickets\nFROM tenants t JOIN tickets k ON k.tenant_id = t.tenant_id\nWHERE t.tenant_id = 7\nGROUP BY t.name, k.status ORDER BY k.status'
\set aggregate 'SELECT p.name AS plan, count(*) AS tickets, sum(k.minutes) AS minutes\nFROM tickets k\nJOIN tenants t ON t.tenant_id = k.tenant_id\nJOIN plans p ON p.plan_id = t.plan_id\nGROUP BY p.name ORDER BY p.name'
\set merge 'SELECT opened_at, tenant_id, ticket_id, status\nFROM tickets\nORDER BY opened_at DESC LIMIT 5'

\echo '\n== A routed query: one tenant, so one shard answers'
\echo :routed '\n'
:routed;
EXPLAIN :routed;

\echo '== An aggregate: each shard sends one row for each group'
\echo :aggregate '\n'
:aggregate;
EXPLAIN :aggregate;

\echo '== An ordered merge: each shard sends its five newest tickets'
\echo :merge '\n'
:merge;
EXPLAIN :merge;
