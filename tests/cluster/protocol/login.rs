//! Logins, start-up parameters, and each user's rights.

use super::filled;
use crate::support::{Client, Options, Site, counted, needs_pgweave};

#[test]
fn only_the_right_password_and_database_log_in() {
    let site = Site::new();
    let mut wrong = site.login();
    wrong.password = "wrong".into();
    assert_eq!(wrong.connect().err().unwrap().code(), "28P01");
    assert_eq!(site.login().with("user", "stranger").connect().err().unwrap().code(), "28P01");
    assert_eq!(site.login().with("database", "nowhere").connect().err().unwrap().code(), "3D000");

    let mut client = Client::open(site.login().port).unwrap();
    client.send_bytes(&counted(&80_877_103u32.to_be_bytes()));
    assert_eq!(client.receive_byte(), b'N', "TLS is declined");
    let mut client = client.log_in(&site.login()).unwrap();
    assert_eq!(client.value("SELECT current_user"), "app");
    let oracle = site.oracle();
    for name in ["server_encoding", "client_encoding", "DateStyle", "TimeZone", "integer_datetimes", "is_superuser"] {
        assert_eq!(client.parameters.get(name), oracle.parameters.get(name), "{name}");
    }
    assert!(client.parameters["server_version"].starts_with(&oracle.parameters["server_version"][..2]));
}

#[test]
fn a_role_that_only_the_shards_know_is_turned_away() {
    needs_pgweave!();
    let site = Site::new();
    site.servers.iter().for_each(|server| server.add_role("unlisted"));
    for user in ["unlisted", "postgres"] {
        assert_eq!(site.login().with("user", user).connect().err().unwrap().code(), "28P01");
    }
}

#[test]
fn start_up_parameters_are_the_sessions_defaults() {
    let site = Site::new();
    filled(&site);
    let options = r"-c work_mem=7MB --shop.motto=two\ words";
    let mut client = site.login().with("options", options).with("TimeZone", "Asia/Tokyo").client();
    let sql = "SELECT DISTINCT current_setting('work_mem'), current_setting('shop.motto'), current_setting('TimeZone') FROM t";
    assert_eq!(client.value(sql), "7MB|two words|Asia/Tokyo");
    assert_eq!(client.parameters["TimeZone"], "Asia/Tokyo");

    client.ok("SET work_mem = '8MB'; SET TimeZone = 'Europe/Oslo'");
    assert_eq!(client.parameters["TimeZone"], "Europe/Oslo");
    client.ok("BEGIN; SET TimeZone = 'UTC'; ROLLBACK");
    assert_eq!(client.parameters["TimeZone"], "Europe/Oslo");
    client.ok("RESET ALL");
    assert_eq!(client.value(sql), "7MB|two words|Asia/Tokyo");
    assert_eq!(client.parameters["TimeZone"], "Asia/Tokyo");

    assert_eq!(site.login().with("options", "-c work_mem=lots").connect().err().unwrap().code(), "22023");
}

#[test]
fn grants_and_row_security_apply_to_each_user() {
    let site = Site::with(Options { more_users: vec!["guest"], ..Options::default() });
    let (mut owner, mut guest) = (filled(&site), site.login().with("user", "guest").client());
    let gathered = "SELECT count(*) FROM t a JOIN t b ON a.k = b.k + 1";
    for sql in ["TABLE t", "SELECT v FROM t WHERE k = 2", gathered, "INSERT INTO t VALUES (20), (21)", "DROP TABLE t"] {
        assert_eq!(guest.error(sql).code(), "42501", "{sql}");
    }

    owner.ok("CREATE VIEW few AS SELECT k FROM t WHERE k < 7; GRANT SELECT ON few TO guest");
    assert_eq!(guest.number("SELECT count(*) FROM few"), 6, "a view has its owner's rights");
    assert_eq!(guest.number("SELECT count(*) FROM few a JOIN few b ON a.k = b.k + 1"), 5);

    owner.ok("GRANT SELECT (k) ON t TO guest");
    assert_eq!(guest.number(gathered), 7, "only the columns that are used need a grant");
    assert_eq!(guest.error("SELECT max(v) FROM t").code(), "42501");

    owner.ok("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON t USING (k <= 3)");
    assert_eq!((guest.number(gathered), owner.number(gathered)), (2, 7));
    assert_eq!(guest.number("SELECT count(*) FROM few"), 6);
}
