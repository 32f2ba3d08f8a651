//! What an earlier release has stored opens whole.

use crate::support::{Options, Site, needs_pgweave};

#[test]
fn formats_that_cannot_be_migrated_stop_the_start() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options::default());
    let config = site.config(&[0]);
    site.proxies[0].start(&config);
    site.proxies[0].kill();
    site.shard(0).ok("UPDATE pgweave.installation SET format = format + 1");
    assert!(site.proxies[0].try_start(&config).unwrap_err().contains("was written by a newer pgweave"));
    site.shard(0).ok("DROP TABLE pgweave.installation, pgweave.jobs CASCADE");
    assert!(site.proxies[0].try_start(&config).unwrap_err().contains("whose format cannot be migrated"));
}
