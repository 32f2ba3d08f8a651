//! Black-box tests: the `pgweave` binary in front of real Postgres servers.

mod generated;
mod support;

#[test]
fn the_proxy_answers_as_postgres_does() {
    let site = support::Site::new();
    for mode in support::Mode::ALL {
        let ask = |mut client: support::Client| client.run("SELECT 1.5::float8, 'a' < 'B', NULL", mode, &[]).ok();
        support::compare(&ask(site.oracle()), &ask(site.client()), true).unwrap();
    }
}
