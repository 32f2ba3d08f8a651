//! Past a limit, the client gets an error of class 53 or 54 that names the setting.

use super::filled;
use crate::support::{Client, Fields, Message, Mode, Site, eventually, needs_pgweave};

#[track_caller]
fn assert_names(setting: &str, error: Option<Fields>) {
    let is_named = |error: &Fields| error.is_in_class(&["53", "54"]) && error.mentions(setting);
    assert!(error.as_ref().is_some_and(is_named), "{setting}: {error:?}");
}

#[test]
fn sizes_and_counts() {
    needs_pgweave!();
    let site = Site::with_toml(
        "[limits]\nlogin_message_size = 500\nstatement_size = 4000\nmessage_size = 8000\n\
         nesting_depth = 20\noperators = 100\nprepared_per_client = 3",
    );
    let mut client = filled(&site);
    let text = |length| "x".repeat(length);
    assert_names("login_message_size", site.login().with("application_name", &text(600)).connect().err());
    assert_names("statement_size", site.client().query(&format!("SELECT '{}'", text(5000))).error);
    assert_names("message_size", site.client().run("SELECT $1", Mode::Text, &[Some(&text(9000))]).error);
    client.run(&format!("SELECT '{}', $1", text(3000)), Mode::Text, &[Some(&text(7000))]).ok();

    let nested = |depth| format!("SELECT {}k{} FROM t", "(".repeat(depth), ")".repeat(depth));
    assert_names("nesting_depth", client.query(&nested(30)).error);
    client.ok(&nested(5));
    assert_names("operators", client.query(&format!("SELECT k{} FROM t", " + k, k".repeat(150))).error);

    let mut prepare = |name| client.exchange(&[Message::parse(name, "SELECT 1", &[])]).error;
    assert_eq!(["a", "b", "c"].map(&mut prepare), [None, None, None]);
    assert_names("prepared_per_client", prepare("d"));
    client.exchange(&[Message::close(b'S', "a"), Message::parse("d", "SELECT 1", &[])]).ok();
}

#[test]
fn clients_and_the_wait_for_a_connection() {
    needs_pgweave!();
    let site = Site::with_toml("[pool]\nsize = 1\n[limits]\nclients = 2\npool_wait = '1s'");
    let mut holder = filled(&site);
    let mut waiter = None;
    eventually("a second client logs in", || {
        waiter = site.login().connect().ok();
        waiter.is_some()
    });
    let mut waiter = waiter.unwrap();
    assert_names("clients", site.login().connect().err());

    holder.ok("BEGIN; DELETE FROM t WHERE k = 2");
    assert_names("pool_wait", waiter.query("SELECT v FROM t WHERE k = 2").error);
    holder.ok("ROLLBACK");
    assert_eq!(waiter.value("SELECT v FROM t WHERE k = 2"), "B");
    drop(holder);
    eventually("the place is free again", || site.login().connect().is_ok());
}

#[test]
fn the_time_to_log_in() {
    needs_pgweave!();
    let site = Site::with_toml("[limits]\nlogin_timeout = '1s'");
    let mut stalled = Client::open(site.login().port).unwrap();
    stalled.send_bytes(&site.login().startup_packet());
    assert_names("login_timeout", stalled.answer().error);
    assert!(stalled.is_hung_up_on());
}
