//! `SECURITY DEFINER`, for a login that has few rights and is no member of the function's owner.

use crate::support::{Client, Login, Mode, Options, Site, compare, needs_pgweave};

const SCHEMA: &str = "
    CREATE SCHEMA vault;
    CREATE TABLE vault.pay (office int, id bigint GENERATED ALWAYS AS IDENTITY, login text UNIQUE, amount int CHECK (amount >= 0),
        changed_by name DEFAULT current_user, PRIMARY KEY (office, id));
    CREATE TABLE vault.rates (id int PRIMARY KEY, rate int);
    CREATE TABLE vault.log (id serial, who text);
    CREATE TABLE notes (office int PRIMARY KEY, reader name);
    SELECT create_distributed_table('vault.pay', 'office'), create_reference_table('vault.rates'),
        create_distributed_table('notes', 'office');
    INSERT INTO vault.pay (office, login, amount) SELECT n, 'u' || n, 10 * n FROM generate_series(1, 8) n;
    INSERT INTO vault.rates VALUES (1, 2);
    INSERT INTO notes SELECT n, CASE WHEN n < 3 THEN 'teller' ELSE current_user END FROM generate_series(1, 8) n;
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE POLICY own ON notes USING (reader = current_user);
    GRANT SELECT ON notes TO teller;
    CREATE FUNCTION ask(query text) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = vault, public AS $$
    DECLARE each record; answer text := '';
    BEGIN
        FOR each IN EXECUTE query LOOP answer := answer || each::text; END LOOP;
        RETURN answer;
    END $$;
    CREATE FUNCTION act(command text) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
    DECLARE changed bigint;
    BEGIN EXECUTE command; GET DIAGNOSTICS changed = ROW_COUNT; RETURN changed; END $$;
    CREATE FUNCTION raise_pay(step int) RETURNS text LANGUAGE plpgsql SECURITY DEFINER AS $$
    DECLARE top vault.pay; secret text := 'hidden value'; n int;
        by_amount CURSOR FOR SELECT * FROM vault.pay ORDER BY amount DESC;
    BEGIN
        INSERT INTO vault.log (who) VALUES (concat_ws(' ', current_user, session_user));
        BEGIN
            UPDATE vault.pay SET amount = amount + step * (SELECT rate FROM vault.rates) WHERE login <> secret;
        EXCEPTION WHEN check_violation THEN
            UPDATE vault.rates SET rate = rate + 1;
        END;
        OPEN by_amount; FETCH by_amount INTO top; CLOSE by_amount;
        SELECT n + g INTO n FROM generate_series(1, 1) g;
        UPDATE vault.pay SET amount = amount / step WHERE office = 1 AND login <> secret;
        RETURN top::text;
    END $$;
    CREATE FUNCTION spread() RETURNS bigint LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
    BEGIN RETURN (SELECT max(a.amount - b.amount) FROM vault.pay a JOIN vault.pay b ON a.amount > b.amount); END $$";

/// The owner's and the teller's connections, to the proxy and to plain Postgres.
fn bank(options: Options) -> (Site, [Client; 2], [Client; 2]) {
    let site = Site::with(Options { more_users: vec!["teller"], ..options });
    let mut owners = [site.client(), site.oracle()];
    for owner in &mut owners {
        SCHEMA.split(";\n    CREATE").enumerate().for_each(|(at, part)| {
            owner.ok(&format!("{}{part}", if at > 0 { "CREATE" } else { "" }));
        });
    }
    let ports = [site.login().port, owners[1].value("SHOW port").parse().unwrap()];
    let tellers = ports.map(|port| Login::new(port, "teller", &site.database).client());
    (site, owners, tellers)
}

#[track_caller]
fn agree([proxy, plain]: &mut [Client; 2], sql: &str) {
    if let Err(difference) = compare(&plain.run(sql, Mode::Text, &[]), &proxy.run(sql, Mode::Text, &[]), true) {
        panic!("{sql}\n{difference}");
    }
}

#[test]
fn a_function_has_its_owners_rights_and_its_caller_gains_none() {
    let (_site, mut owners, mut tellers) = bank(Options::default());
    let calls = [
        "SELECT ask('SELECT current_user, session_user, sum(amount), avg(amount) FROM pay')",
        "SELECT ask('SELECT office FROM notes ORDER BY 1'), current_user",
        "SELECT office FROM notes ORDER BY 1",
        "SELECT ask($$SELECT office FROM pay WHERE login = 'u5'$$)",
        "SELECT ask('SELECT office FROM pay ORDER BY amount DESC LIMIT 2 FOR UPDATE')",
        "SELECT spread()",
        "SELECT raise_pay(1)",
        "SELECT raise_pay(-100)",
        "SELECT raise_pay(0)",
        "SELECT act($$INSERT INTO vault.pay (office, login) SELECT office + 1, login || id FROM vault.pay WHERE id = 2$$)",
        "SELECT ask($$UPDATE pay SET office = office + 3 WHERE id = 4 RETURNING office$$)",
        "SELECT act($$INSERT INTO vault.pay (office, login) VALUES (7, 'u1')$$)",
        "SELECT act('UPDATE vault.pay p SET amount = q.amount FROM vault.pay q WHERE q.id = p.id + 1')",
        "SELECT act('DELETE FROM vault.pay WHERE id = (SELECT max(id) FROM vault.pay)')",
        "SELECT act('CREATE INDEX ON vault.pay (amount)')",
        "SELECT act('SET ROLE teller')",
        "SELECT ask('SELECT rolpassword FROM pg_authid')",
        "SELECT count(*) FROM vault.pay",
    ];
    for call in calls {
        agree(&mut tellers, call);
        ["BEGIN", "SAVEPOINT before", call, "TABLE vault.log", "ROLLBACK TO before", "TABLE vault.log", "ROLLBACK"]
            .iter()
            .for_each(|sql| agree(&mut tellers, sql));
    }
    ["BEGIN READ ONLY", "SELECT spread()", "SELECT raise_pay(1)", "ROLLBACK"]
        .iter()
        .for_each(|sql| agree(&mut tellers, sql));
    for sql in ["SELECT * FROM vault.pay ORDER BY id", "SELECT * FROM vault.log ORDER BY id", "TABLE vault.rates"] {
        agree(&mut owners, sql);
    }
    agree(&mut owners, "REVOKE EXECUTE ON FUNCTION spread FROM PUBLIC");
    agree(&mut tellers, "SELECT spread()");
}

#[test]
fn a_caller_cannot_see_or_forge_what_lends_the_rights() {
    needs_pgweave!();
    let (site, _, [mut teller, _]) = bank(Options { is_managed: true, ..Options::default() });
    teller
        .ok("SET client_min_messages = debug5; SET debug_print_plan = on; SET log_parameter_max_length_on_error = -1");
    teller.ok("BEGIN");
    let answer = teller.query("SELECT spread(); SELECT raise_pay(0)");
    assert_eq!(answer.code(), Some("22012"));
    for report in answer.notices.iter().chain(&answer.error) {
        let text = format!("{report:?}");
        assert!(!text.contains("hidden value") && !text.contains(":consttype 600 "), "{text}");
    }
    teller.ok("ROLLBACK; RESET ALL");

    let owner = site.client().value("SELECT current_user");
    let number = site.shard(0).value(&format!("SELECT pgweave.owner_number('{owner}')"));
    for forged in [
        format!("SELECT pgweave.run_as_{number}('(NaN,NaN)', '', '{owner}', 'run', 'c', 'DELETE FROM vault.log')"),
        format!("SELECT pgweave.open_as_{number}()"),
        format!("SET pgweave.lent_secret = '00'; SELECT pgweave.open_as_{number}()"),
        format!("SET pgweave.acting_as = '{}{owner}'; SELECT pgweave.next_identity({}, 'id')", "0".repeat(64), {
            site.client().value("SELECT 'vault.pay'::regclass::oid")
        }),
    ] {
        let mut direct = site.servers[0].login("teller", &site.database).client();
        assert_eq!(direct.error(&forged).code(), "42501", "{forged}");
    }
    // Nothing is left in the transaction for a replay.
    teller.ok("BEGIN; SELECT spread(); SELECT raise_pay(1)");
    let left =
        "SELECT concat(current_setting('pgweave.lent_secret', true), current_setting('pgweave.acting_as', true))";
    assert_eq!(teller.lines(&format!("{left} FROM notes")), ["", ""]);
    assert_eq!(teller.value("SELECT count(*) FROM pg_cursors WHERE name <> ''"), "0");
    teller.ok("COMMIT");

    site.client().ok("DROP FUNCTION ask, act, raise_pay, spread");
    assert_eq!(
        site.on_each_shard("SELECT proname FROM pg_proc WHERE proname ~ '^(run|open)_as_[0-9]'").concat(),
        [""; 0]
    );
}

/// Each statement would give another answer under the owner's role and search path.
#[test]
fn a_view_lends_no_rights_to_code_that_could_tell() {
    crate::support::needs_pgweave!();
    let site = Site::with(Options { more_users: vec!["borrower"], ..Options::default() });
    site.client().ok("CREATE EXTENSION citext;
        CREATE TABLE people (id int, name citext); SELECT create_distributed_table('people', 'id');
        INSERT INTO people SELECT generate_series(1, 8), 'Admin';
        CREATE VIEW others AS SELECT * FROM people WHERE name IS DISTINCT FROM 'admin';
        CREATE VIEW everyone AS SELECT * FROM people;
        CREATE FUNCTION reserve() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql
            AS 'BEGIN IF NEW.name = ''admin'' THEN RAISE ''reserved''; END IF; RETURN NEW; END';
        CREATE TRIGGER reserve BEFORE INSERT ON people FOR EACH ROW EXECUTE FUNCTION reserve();
        CREATE TABLE guests (id int, name citext); SELECT create_distributed_table('guests', 'id');
        CREATE VIEW plain_guests AS SELECT * FROM guests WHERE name IS DISTINCT FROM 'admin';
        CREATE FUNCTION secret() RETURNS int SECURITY DEFINER SET search_path = '' LANGUAGE sql AS 'SELECT 7';
        REVOKE ALL ON FUNCTION secret FROM PUBLIC;
        CREATE FUNCTION wrap(bigint) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN public.secret(); END';
        CREATE VIEW wrapped AS SELECT wrap(count(*)) FROM people;
        CREATE DOMAIN rank AS int CHECK (VALUE < 9 OR current_user = 'app');
        CREATE TABLE ranks (id int, level rank); SELECT create_distributed_table('ranks', 'id');
        CREATE VIEW levels AS SELECT * FROM ranks;
        GRANT ALL ON others, everyone, plain_guests, wrapped, levels TO borrower");
    let mut borrower = site.login().with("user", "borrower").client();
    for sql in [
        "DELETE FROM others",
        "DELETE FROM plain_guests",
        "INSERT INTO everyone SELECT generate_series(1, 8), 'ADMIN'",
        "TABLE wrapped",
        "UPDATE levels SET level = id + 9",
    ] {
        assert_eq!(borrower.error(sql).code(), "0A000", "{sql}");
    }
}
