//! A call that cannot go on, or that others overtake.

use crate::support::{Client, Site, eventually, key_on, needs_pgweave};

/// `stall` writes on every shard, and then waits for the row that [`hold_row`] has locked.
fn prepared(site: &Site) -> Client {
    let mut client = site.client();
    client.ok("CREATE TABLE t (k int PRIMARY KEY, v int); CREATE TABLE gate (k int PRIMARY KEY)");
    client.ok("SELECT create_distributed_table('t', 'k'), create_distributed_table('gate', 'k')");
    client.ok("INSERT INTO t SELECT generate_series(1, 12), 0; INSERT INTO gate SELECT generate_series(1, 12)");
    client.ok("DO $all$ BEGIN
        CREATE FUNCTION stall() RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            UPDATE t SET v = v + 1;
            BEGIN DELETE FROM gate; EXCEPTION WHEN OTHERS THEN NULL; END;
        END $$;
        CREATE FUNCTION descend(n int) RETURNS int LANGUAGE plpgsql AS $$
        BEGIN
            IF n = 0 THEN RETURN (SELECT count(*) FROM t); END IF;
            RETURN descend(n - 1) + 1;
        END $$;
        CREATE FUNCTION growth() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
        DECLARE before bigint := (SELECT sum(v) FROM t);
        BEGIN
            PERFORM pg_advisory_xact_lock(1);
            RETURN (SELECT sum(v) FROM t) - before;
        END $$;
    END $all$");
    client
}

fn hold_row(site: &Site) -> Client {
    let mut holder = site.shard(2);
    holder.ok(&format!("BEGIN; SELECT FROM gate WHERE k = {} FOR UPDATE", key_on(2)));
    holder
}

/// With the holder's transaction as the only one that is left.
#[track_caller]
fn assert_undone(site: &Site) {
    let open = format!(
        "SELECT FROM pg_locks WHERE relation = 't'::regclass AND database = (SELECT oid FROM pg_database WHERE datname = '{}')",
        site.database
    );
    eventually("no shard keeps a lock", || site.on_each_shard(&open).concat().is_empty());
    assert_eq!(site.client().value("SELECT sum(v) + (SELECT count(*) FROM gate) FROM t"), "12");
}

#[test]
fn a_call_that_cannot_go_on_is_undone_on_every_shard() {
    needs_pgweave!();
    let mut site = Site::new();
    let (mut client, _holder) = (prepared(&site), hold_row(&site));

    assert_eq!(client.value("SELECT descend(60)"), "72");
    assert_eq!(client.error("DO $$ BEGIN UPDATE t SET v = 1; PERFORM descend(-1); END $$").code(), "54001");
    assert_undone(&site);

    client.start("SELECT stall() FROM t");
    eventually("the call waits", || site.backends_waiting_for("transactionid") == 1);
    client.cancel();
    assert_eq!(client.answer().code(), Some("57014"));
    assert_undone(&site);

    client.start("DO $$ BEGIN UPDATE t SET v = 1; RAISE NOTICE 'written'; LOOP END LOOP; END $$");
    eventually("the block has written", || {
        !site
            .shard(0)
            .lines("SELECT FROM t WHERE xmax <> 0 AND pg_xact_status(xmax::text::xid8) = 'in progress'")
            .is_empty()
    });
    client.cancel();
    assert_eq!(client.answer().code(), Some("57014"));
    assert_undone(&site);

    assert_eq!(client.error("SET statement_timeout = '300ms'; SELECT stall()").code(), "57014");
    assert_undone(&site);

    client.start("SELECT stall()");
    eventually("the call waits", || site.backends_waiting_for("transactionid") == 1);
    site.proxies[0].kill();
    site.restart(0);
    assert_undone(&site);
}

#[test]
fn a_stable_function_does_not_see_a_commit_that_falls_between_its_statements() {
    let site = Site::new();
    let (mut reader, mut writer) = (prepared(&site), site.client());
    writer.ok("BEGIN; SELECT pg_advisory_xact_lock(1); UPDATE t SET v = v + 1");
    reader.ok("BEGIN");
    reader.start("SELECT growth()");
    eventually("the function waits", || site.backends_waiting_for("advisory") == 1);
    writer.ok("COMMIT");
    assert_eq!(reader.answer().ok().lines(), ["0"]);
    assert_eq!(reader.value("SELECT sum(v) FROM t"), "12");
}
