//! SIGHUP and SIGTERM.

use std::fs;

use nix::sys::signal::Signal;

use super::{BALANCES, accounts, transfer};
use crate::support::{Options, PASSWORD, Site, eventually, fresh_path, needs_pgweave};

#[test]
fn a_reload_changes_users_limits_and_shards_and_a_bad_file_changes_nothing() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options { more_users: vec!["lodger"], ..Options::default() });
    let (three, four, lodger) =
        (site.config(&[0, 1, 2]), site.config(&[0, 1, 2, 3]), site.login().with("user", "lodger"));
    let entry = format!("[[users]]\nname = 'lodger'\npassword = '{PASSWORD}'\n");
    site.proxies[0].start(&three.replace(&entry, ""));
    let mut client = accounts(&site);
    assert!(lodger.connect().is_err());

    let (file, proxy) = (fresh_path("password"), &mut site.proxies[0]);
    fs::write(&file, format!("{PASSWORD}\r\n")).unwrap();
    let from_file = four.replace(&entry, &format!("[[users]]\nname = 'lodger'\npassword_file = {file:?}\n"));
    proxy.reload(&(from_file + "[limits]\nnesting_depth = 20")).unwrap();
    let mut guest = lodger.client();
    let nested = format!("SELECT {}id{} FROM accounts", "(".repeat(30), ")".repeat(30));
    assert!(client.error(&nested).mentions("nesting_depth"));
    client.ok("INSERT INTO accounts SELECT n, 0 FROM generate_series(100, 999) n");
    client.ok("SELECT pgweave.rebalance()");

    for (bad, cause) in [(four.clone() + "[limits]\nnesting = 1", "nesting"), (three.clone(), "s3")] {
        let log = proxy.reload(&bad).unwrap_err();
        assert!(log.contains(cause) && !log.contains(PASSWORD), "{log}");
        assert!(client.error(&nested).mentions("nesting_depth"));
        assert_eq!(client.value(BALANCES), "904|400|100");
    }

    client.ok("SELECT pgweave.drain('s3')");
    proxy.reload(&three.replace(&entry, "")).unwrap();
    assert_eq!(client.value(BALANCES), "904|400|100");
    assert_eq!(client.number("SELECT count(*) FROM pgweave.shards"), 3);
    assert!(lodger.connect().is_err() && guest.number("SELECT 1") == 1);
}

#[test]
fn a_shutdown_lets_transactions_finish() {
    needs_pgweave!();
    let mut site = Site::new();
    let (mut idle, mut busy) = (accounts(&site), site.client());
    busy.ok(&format!("BEGIN; {}", transfer(0, 1)));
    site.proxies[0].process().signal(Signal::SIGTERM);
    assert_eq!(idle.answer().code(), Some("57P01"));
    eventually("no one gets in", || site.login().connect().is_err_and(|error| error.code() == "57P03"));
    busy.ok(&transfer(2, 1));
    assert_eq!(busy.ok("COMMIT").tags, ["COMMIT"]);
    site.proxies[0].await_exit();

    site.options.toml = "[limits]\nshutdown_timeout = '200ms'".into();
    site.restart(0);
    let mut slow = site.client();
    slow.ok(&format!("BEGIN; {}", transfer(0, 1)));
    site.proxies[0].process().signal(Signal::SIGTERM);
    site.proxies[0].await_exit();
    assert_eq!(site.shard(1).number("SELECT balance FROM accounts"), 102);
}
