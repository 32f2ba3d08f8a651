//! Global indexes under races, damage, rights and crashes. `tests/scripts/indexes.sql` compares their answers.

mod build;
mod damage;
mod races;
mod rights;

use crate::support::{Client, Options, Site};

fn site(options: Options) -> (Site, Client) {
    let site = Site::with(options);
    let mut client = site.client();
    client.ok("CREATE TABLE users (tenant int NOT NULL, id int PRIMARY KEY, email text UNIQUE, city text, visits int DEFAULT 0)");
    client.ok("SELECT create_distributed_table('users', 'tenant')");
    (site, client)
}

fn faults(client: &mut Client) -> Vec<String> {
    client.lines("SELECT index, fault FROM pgweave.check_indexes() ORDER BY 1, 2")
}

fn index_table(client: &mut Client, index: &str) -> String {
    client.value(&format!("SELECT side_table FROM pgweave.indexes WHERE index = '{index}'"))
}

const NONE: [&str; 0] = [];
