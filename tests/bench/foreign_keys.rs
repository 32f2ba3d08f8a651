//! Inserts under a foreign key that lacks the distribution key, beside inserts under one that has it.

use crate::pgbench::Script;
use crate::ratios::Ratios;
use crate::support::Site;

const PARENTS: u64 = 20_000;
const RUNS: u32 = 3;
const SECONDS: u32 = 1;

pub fn run() -> bool {
    let site = Site::new();
    site.client().ok(&format!(
        "CREATE TABLE parents (id int8 PRIMARY KEY, org int8, UNIQUE (org, id));
         CREATE TABLE keyed (org int8, parent int8, FOREIGN KEY (org, parent) REFERENCES parents (org, id));
         CREATE TABLE near (org int8, parent int8 REFERENCES parents);
         CREATE TABLE far (org int8, parent int8 REFERENCES parents);
         SELECT pgweave.distribute_by('org');
         INSERT INTO parents SELECT n, n FROM generate_series(0, {PARENTS}) n;
         INSERT INTO far VALUES (1, 2);
         ANALYZE"
    ));
    let mut ratios = Ratios::start("Sixteen clients, in µs for each INSERT", ["with the key", "without"]);
    let far = format!("INSERT INTO far VALUES (:low, {PARENTS} - :low);");
    for (label, sql) in [("own tenant's parent", "INSERT INTO near VALUES (:low, :low);"), ("any tenant's", &far)] {
        let scripts = ["INSERT INTO keyed VALUES (:low, :low);", sql].map(|sql| Script::new(sql, PARENTS));
        ratios.measure(label, None, RUNS, |_| {
            scripts.each_ref().map(|script| script.pace(&site.login(), "prepared", SECONDS)).into()
        });
    }
    ratios.all_met()
}
