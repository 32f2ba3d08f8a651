//! An audit trigger that writes a local table, beside plain Postgres.

use crate::ratios::Ratios;
use crate::support::Site;
use crate::timing::timed;

const RUNS: u32 = 7;
const SINGLE_WRITES: u32 = 500;
const SCHEMA: &str = "
    CREATE TABLE audit_log (id bigserial PRIMARY KEY, at timestamptz DEFAULT now(), relation name, action text, before jsonb, after jsonb);
    CREATE TABLE patients (clinic int, id int, ward text, PRIMARY KEY (clinic, id));
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
    BEGIN
        INSERT INTO audit_log (relation, action, before, after) VALUES (TG_TABLE_NAME, TG_OP, to_jsonb(OLD), to_jsonb(NEW));
        RETURN NULL;
    END $$;
    CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON patients FOR EACH ROW EXECUTE FUNCTION audit()";

pub fn run() -> bool {
    let site = Site::new();
    let mut clients = [site.oracle(), site.client()];
    clients.iter_mut().for_each(|client| drop(client.ok(SCHEMA)));
    clients[1].ok("SELECT create_distributed_table('patients', 'clinic')");

    let mut ratios = Ratios::start("One client, in ms", ["Postgres", "pgweave"]);
    let of_run = |run: u32| format!("id BETWEEN {} AND {}", run * 10_000 + 1, run * 10_000 + 10_000);
    let statements: [(&str, &dyn Fn(u32) -> String); 3] = [
        ("INSERT of 10,000 rows", &|run| {
            format!("INSERT INTO patients SELECT n % 100, {run} * 10000 + n, 'east' FROM generate_series(1, 10000) n")
        }),
        ("UPDATE of 10,000 rows", &|run| format!("UPDATE patients SET ward = 'west' WHERE {}", of_run(run))),
        ("DELETE of 10,000 rows", &|run| format!("DELETE FROM patients WHERE {}", of_run(run))),
    ];
    for (label, sql) in statements {
        ratios.measure(label, Some(3.0), RUNS, |run| {
            clients.each_mut().map(|each| timed(|| each.ok(&sql(run))).1).into()
        });
    }
    ratios.measure("INSERT of one row", None, RUNS, |run| {
        let insert = |id| format!("INSERT INTO patients VALUES ({id}, -{run}, 'east')");
        let pace =
            clients.each_mut().map(|each| timed(|| (0..SINGLE_WRITES).for_each(|id| drop(each.ok(&insert(id))))).1);
        pace.map(|time| time / f64::from(SINGLE_WRITES)).into()
    });
    ratios.all_met()
}
