//! DDL reads back and stores only what has changed. The outcome must be that of reading everything.

use serde_json::{Value, json};

use crate::support::{Client, Options, SHARDS, Site, needs_pgweave};

const SCHEMA: &str = "
    CREATE SCHEMA lib;
    CREATE TYPE lib.mood AS ENUM ('sad', 'glad');
    CREATE FUNCTION lib.is_fit(int) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN $1 > 0;
    CREATE FUNCTION lib.twice(int) RETURNS int LANGUAGE sql IMMUTABLE RETURN $1 * 2;
    CREATE FUNCTION lib.touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE DOMAIN lib.amount AS int;
    CREATE DOMAIN lib.price AS lib.amount;
    CREATE TYPE lib.parcel AS (weights lib.amount[], label text);
    CREATE COLLATION lib.plain FROM \"C\";
    CREATE SEQUENCE lib.numbers;
    CREATE TABLE orgs (id int PRIMARY KEY, name text COLLATE lib.plain);
    CREATE TABLE kinds (id int PRIMARY KEY, name text);
    CREATE TABLE notes (id int PRIMARY KEY, kind int REFERENCES kinds, parcel lib.parcel);
    CREATE TABLE items (org int REFERENCES orgs, id int DEFAULT nextval('lib.numbers') UNIQUE, mood lib.mood DEFAULT 'sad',
        price lib.price, size int CHECK (lib.is_fit(size)));
    CREATE INDEX doubled ON items (lib.twice(size)) WHERE mood = 'sad';
    CREATE TRIGGER touched BEFORE UPDATE ON items FOR EACH ROW WHEN (NEW.mood = 'sad') EXECUTE FUNCTION lib.touch();
    CREATE POLICY own ON notes USING (kind IN (SELECT id FROM kinds WHERE name = current_user));
    CREATE VIEW joined AS SELECT (parcel).label, name FROM notes JOIN kinds USING (id);
    CREATE FUNCTION lib.kind_of(lib.price) RETURNS text LANGUAGE sql STABLE RETURN (SELECT max(name) FROM kinds);
    CREATE TABLE lib.events (day int) PARTITION BY LIST (day);
    CREATE TABLE lib.monday (day int);
    CREATE TABLE lib.days (day int);
    GRANT SELECT ON lib.days TO PUBLIC;
    SELECT create_distributed_table('orgs', 'id')";

/// Most of these change the definition of an object that they do not name.
const STEPS: [&str; 32] = [
    "ALTER TYPE lib.mood RENAME VALUE 'sad' TO 'low'",
    "ALTER TYPE lib.mood RENAME TO temper",
    "ALTER FUNCTION lib.is_fit RENAME TO fits; ALTER FUNCTION lib.twice SET SCHEMA public",
    "ALTER FUNCTION lib.touch RENAME TO tap",
    "ALTER DOMAIN lib.amount ADD CONSTRAINT fit CHECK (lib.fits(VALUE)) NOT VALID; ALTER DOMAIN lib.price SET DEFAULT 3",
    "ALTER FUNCTION lib.fits RENAME TO is_fit",
    "ALTER TYPE lib.parcel RENAME ATTRIBUTE label TO tag",
    "ALTER SEQUENCE lib.numbers RENAME TO serials",
    "ALTER TABLE kinds RENAME id TO number",
    "ALTER TABLE kinds RENAME TO sorts",
    "ALTER TABLE notes ADD name text COLLATE \"C\", ENABLE ROW LEVEL SECURITY",
    "ALTER INDEX doubled RENAME TO twofold",
    "ALTER COLLATION lib.plain RENAME TO simple",
    "GRANT USAGE ON SCHEMA lib TO PUBLIC",
    "ALTER TABLE lib.events ATTACH PARTITION lib.monday FOR VALUES IN (1)",
    "ALTER TABLE lib.events ADD FOREIGN KEY (day) REFERENCES sorts",
    "ALTER TABLE lib.events DETACH PARTITION lib.monday",
    "ALTER TABLE lib.monday INHERIT lib.days",
    "DROP TABLE lib.monday",
    "CREATE RULE quiet AS ON DELETE TO items DO INSTEAD NOTHING",
    "BEGIN; ALTER TABLE sorts RENAME TO lost; SAVEPOINT s; DROP VIEW joined; ALTER SCHEMA lib RENAME TO gone; ROLLBACK TO s; \
     ALTER TABLE lost RENAME TO kinds; COMMIT",
    "BEGIN; DROP FUNCTION lib.is_fit CASCADE; CREATE TABLE never (); ROLLBACK; DROP RULE quiet ON items",
    "DROP INDEX twofold",
    "CREATE OPERATOR lib.! (FUNCTION = lib.is_fit, RIGHTARG = int); ALTER TABLE kinds ADD CHECK (OPERATOR(lib.!) number)",
    "ALTER FUNCTION lib.is_fit RENAME TO fits",
    "CREATE OR REPLACE FUNCTION lib.tap() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM FROM items; RETURN NEW; END'",
    "ALTER TABLE items RENAME TO things",
    "ALTER TABLE orgs RENAME TO firms",
    "ALTER SCHEMA lib RENAME TO library",
    "DROP FUNCTION library.fits CASCADE",
    "ALTER TABLE kinds DROP number CASCADE",
    "DROP SCHEMA library CASCADE",
];

fn read(shard: &mut Client, sql: &str) -> Value {
    serde_json::from_str(&shard.value(sql)).unwrap()
}

/// The stored snapshot, with the stored changes applied.
fn stored_snapshot(shard: &mut Client) -> Value {
    let mut snapshot = read(shard, "SELECT snapshot FROM pgweave.map");
    for change in shard.lines("SELECT snapshot FROM pgweave.map_changes WHERE snapshot IS NOT NULL ORDER BY version") {
        let (change, old) = (serde_json::from_str::<Value>(&change).unwrap(), snapshot["schema"].take());
        snapshot["schema"] = if change["rest"].is_null() { old.clone() } else { change["rest"].clone() };
        for list in ["relations", "functions", "types", "expressions"] {
            let items = |run: &Value| match serde_json::from_value::<[usize; 2]>(run["keep"].clone()) {
                Ok([start, end]) => old[list].as_array().unwrap()[start..end].to_vec(),
                Err(_) => run["add"].as_array().unwrap().clone(),
            };
            snapshot["schema"][list] = change[list].as_array().unwrap().iter().flat_map(items).collect();
        }
        for (shard, oids) in change["oids"].as_array().unwrap().iter().enumerate() {
            let known = snapshot["oids"][shard].as_object_mut().unwrap();
            known.extend(oids.as_object().unwrap().clone());
            known.retain(|_, oid| !oid.is_null());
        }
    }
    snapshot
}

/// The first place where `stored` lacks what was read. pgweave's own triggers are installed after the schema is read.
fn first_difference(read: &Value, stored: &Value) -> Option<String> {
    match (read, stored) {
        (Value::Object(fields), Value::Object(_)) => {
            let mut fields = fields.iter().filter(|(name, _)| !["guard", "upkeep"].contains(&name.as_str()));
            fields.find_map(|(name, value)| Some(format!("{name}: {}", first_difference(value, &stored[name])?)))
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => items
            .iter()
            .zip(others)
            .find_map(|(item, other)| Some(format!("{}: {}", item["name"], first_difference(item, other)?))),
        _ => (read != stored).then(|| format!("{read} is stored as {stored}")),
    }
}

#[test]
fn the_stored_schema_is_that_of_a_full_read() {
    needs_pgweave!();
    let mut site = Site::with(Options { more_proxies: 1, ..Options::default() });
    let mut clients = [0, 1].map(|proxy| site.proxies[proxy].client());
    let (mut home, mut last) = (site.shard(0), site.shard(SHARDS - 1));
    let mut check = |step: &str| {
        let stored = stored_snapshot(&mut last);
        let schema = read(&mut home, "SELECT pgweave.read_schema()");
        assert_eq!(first_difference(&schema, &stored["schema"]), None, "after {step}");
        let oids = [&mut home, &mut last].map(|shard| read(shard, "SELECT pgweave.read_oids()"));
        assert_eq!(json!(oids), json!([stored["oids"][0], stored["oids"][SHARDS - 1]]), "after {step}");
    };
    clients[0].ok(SCHEMA);
    for (number, step) in STEPS.into_iter().enumerate() {
        clients[usize::from(number % 8 == 7)].ok(step);
        check(step);
        if number == 2 {
            site.on_each_shard("ALTER TABLE kinds DISABLE TRIGGER ALL");
            clients[0].ok("CREATE INDEX CONCURRENTLY ON notes (kind)");
            clients[0].ok("COMMENT ON TABLE orgs IS 'tenants'");
            check("DDL outside the transaction");
        } else if step.contains("ADD FOREIGN KEY") {
            site.on_each_shard("ALTER TABLE lib.monday DISABLE TRIGGER ALL");
            clients[0].ok("COMMENT ON TABLE orgs IS NULL");
            check("a change of a partition's foreign key");
        }
    }

    // A proxy that starts looks at every table, and finds nothing to mend.
    let triggers = "SELECT tgrelid::regclass, tgname, tgfoid::regproc, tgenabled, tgargs FROM pg_trigger ORDER BY 1, 2";
    let installed = site.on_each_shard(triggers);
    site.restart(0);
    assert_eq!(site.on_each_shard(triggers), installed);
}

#[test]
fn ddl_stores_little_until_the_changes_outgrow_the_snapshot() {
    needs_pgweave!();
    let site = Site::with(Options { more_proxies: 1, ..Options::default() });
    let ([mut one, mut other], mut shard) = ([0, 1].map(|proxy| site.proxies[proxy].client()), site.shard(2));
    let columns = Vec::from_iter((0..1000).map(|n| format!("c{n} int"))).join(", ");
    one.ok(&format!(
        "CREATE TABLE wide ({columns}); CREATE TABLE t (k int); SELECT create_distributed_table('t', 'k')"
    ));
    assert_eq!(shard.number("SELECT count(*) FROM pgweave.map_changes"), 0);

    other.ok("ALTER TABLE t ADD v int");
    let stored = shard.number("SELECT length(concat(placements, snapshot)) FROM pgweave.map_changes");
    assert!(stored < 5000, "{stored} bytes");
    one.ok("INSERT INTO t (k, v) SELECT n, n FROM generate_series(1, 9) n");
    assert_eq!(other.value("SELECT sum(v) FROM t"), "45");
}
