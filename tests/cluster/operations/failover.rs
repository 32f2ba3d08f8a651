//! A shard's URL names a primary and a real standby.

use super::{BALANCES, accounts, transfer};
use crate::support::{APP, Fault, Moment, Options, Site, Step, eventually, key_on, needs_pgweave};

#[test]
fn a_promoted_standby_takes_over_with_the_transactions_in_doubt() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options { private: vec![1], relays: true, ..Options::default() });
    let (standby, url) = (site.servers[1].standby(), site.url(1));
    let config = site.config(&[0, 1, 2, 3]).replace(&url, &url.replace('@', &format!("@127.0.0.1:{},", standby.port)));
    site.proxies[0].start(&config);
    let (mut client, mut committer) = (accounts(&site), site.client());
    let trap = site.relays[1].trap(Fault::Hold, Moment::Before, Step { user: APP, texts: &["COMMIT PREPARED"] });
    committer.start(&transfer(0, 1));
    trap.wait();
    site.servers[1].crash();
    trap.discard();
    committer.answer().ok();

    let own = format!("SELECT balance FROM accounts WHERE id = {}", key_on(1));
    eventually("the client is told why", || client.error(&own).mentions("is a standby"));
    standby.admin("postgres").ok("SELECT pg_promote()");
    eventually("the standby is used", || client.query(&own).error.is_none());
    assert_eq!(client.value(BALANCES), "4|400|101");

    // The old primary comes back, and does not know that it has been replaced.
    site.servers[1].start();
    client.ok(&transfer(2, 1));
    site.proxies[0].start_again();
    assert_eq!(site.client().number(&own), 102);
}
