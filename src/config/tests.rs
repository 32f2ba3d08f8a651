use std::time::Duration;

use super::*;

/// Seven lines, so whatever follows starts on line 8.
const BASE: &str = r#"database = "app"
[[shards]]
name = "s0"
url = "postgresql://postgres:hunter2@db0/app"
[[users]]
name = "app"
password = "hunter2"
"#;

fn parse(text: &str) -> anyhow::Result<Config> {
    Config::parse(text, Path::new("x.toml"))
}

#[track_caller]
fn assert_refused(text: &str, line: usize, cause: &str) {
    let error = format!("{:#}", parse(text).unwrap_err());
    assert!(error.starts_with(&format!("x.toml, line {line}: ")) && error.contains(cause), "{error}");
    assert!(!["hunter2", "31337", "://"].iter().any(|secret| error.contains(secret)), "{error}");
}

#[test]
fn a_minimal_file_gets_the_defaults() {
    for text in [BASE.to_owned(), format!("\u{feff}{}", BASE.replace('\n', "\r\n"))] {
        let config = parse(&text).unwrap();
        assert_eq!((config.listen.as_str(), config.database.as_str()), ("127.0.0.1:6432", "app"));
        assert_eq!((config.shards[0].url.addresses[0].port, config.users[0].password.expose()), (5432, "hunter2"));
        assert_eq!((config.pool.size, config.limits.statement_size), (20, 67_108_864));
        assert!(!format!("{config:?}").contains("hunter2"));
    }
}

#[test]
fn the_example_states_the_defaults() {
    let config = parse(include_str!("../../config/pgweave.toml")).unwrap();
    assert_eq!((config.pool, config.limits), Default::default());
}

#[test]
fn sizes_and_durations_take_units() {
    let limits = "[limits]\nstatement_size = '2 MiB'\nmessage_size = 4096\npool_wait = '1min'";
    let limits = parse(&format!("{BASE}{limits}")).unwrap().limits;
    assert_eq!((limits.statement_size, limits.message_size), (2_097_152, 4096));
    assert_eq!(limits.pool_wait, Duration::from_secs(60));
}

#[test]
fn table_rules_are_read() {
    let rules = "[[tables]]\nname = 'a'\ndistribute_by = ['x', 'y']\nbucket_count = 8\ncolocate_with = 'c'\n\
                 [[tables]]\nname = 's.b'\nplacement = 'reference'";
    let tables = parse(&format!("{BASE}{rules}")).unwrap().tables;
    let columns = vec!["x".into(), "y".into()];
    let hash = RulePlacement::Hash { columns, bucket_count: Some(8), colocate_with: Some("c".into()) };
    assert_eq!(tables[0], TableRule { name: "a".into(), placement: hash, indexes: Vec::new() });
    assert_eq!(tables[1], TableRule { name: "s.b".into(), placement: RulePlacement::Reference, indexes: Vec::new() });
}

#[test]
fn bad_sections_name_the_line_and_the_cause() {
    for (more, line, cause) in [
        ("pasword = 'hunter2'", 8, "unknown key `pasword`"),
        ("[balancer]\nsplit_size = 'large'", 9, "`split_size` must be a size"),
        ("[[users]]\nname = 'app'\npassword = 'x'", 9, "user \"app\" is listed twice"),
        ("[[users]]\nname = 'b'", 9, "missing key `password`"),
        ("password_env = 'PATH'", 8, "given twice"),
        ("[[users]]\nname = 'b'\npassword_env = 'hunter2'", 10, "is not set"),
        ("[[users]]\nname = 'b'\npassword_file = 'hunter2'", 10, "cannot read the `password_file`"),
        ("[tls]\ncertificate = 'Cargo.toml'\nkey = 'k'", 9, "no PEM certificate"),
        ("[log]\nformat = 'xml'", 9, "`text` or `json`"),
        ("[[users]]\nname = 'b'\npassword = 31337", 10, "expected a string"),
        ("[[users]]\nname = 'b'\npassword = 31337000000000000000000000", 10, "expected a string"),
        ("[[users]]\nname = 'b'\npassword = hunter2", 10, "quoted"),
        ("[[shards]]\nname = 's1'\nurl = 'postgresql://u@db0:5432/app'", 10, "same database as shard \"s0\""),
        ("[pool]\nprepared_statements = 15", 9, "from 16 to"),
        ("[limits]\ngather_size = '2GiB'", 9, "to 1GiB"),
        ("[limits]\npool_wait = 30", 9, "a duration such as"),
        ("[[tables]]\nname = 't'", 9, "needs `distribute_by`"),
        ("[[tables]]\nname = 't'\ndistribute_by = []", 10, "is empty"),
        ("[[tables]]\nname = 't'\ndistribute_by = ['a', 'a']", 10, "column \"a\" is listed twice"),
        ("[[tables]]\nname = 't'\nreference = true\ndistribute_by = 'a'", 11, "takes no `distribute_by`"),
        ("[[tables]]\nname = 't'\nreference = true\nplacement = 'hash'", 11, "contradicts"),
        ("[[tables]]\nname = 't'\ndistribute_by = 'a'\nbucket_count = 0", 11, "from 1 to 65536"),
        ("[[tables]]\nname = 't'\ndistribute_by = 'a'\ncolocate_with = 't'", 11, "the same table"),
        ("[[tables]]\nname = 't'\nplacement = 'range'", 9, "needs `distribute_by`"),
        ("[[tables]]\nname = 't'\ndistribute_by = 'a'\nsplit_at = [[1, 2]]", 11, "from 1 to 1 values"),
        ("[[tables]]\nname = 't'\ndistribute_by = 'a'\nsplit_at = [true]", 11, "a string, a number or a date"),
        ("[[tables]]\nname = 't'\ndistribute_by = 'a'\nplacement = 'hash'\nsplit_at = [1]", 12, "takes no `split_at`"),
        ("[[tables]]\nname = 't'\ndistribute_by = 'a'\n[[tables.global_indexes]]\ncolumns = []", 12, "is empty"),
    ] {
        assert_refused(&format!("{BASE}{more}"), line, cause);
    }
    assert_refused("database = 'app'", 1, "no shards");
    assert_refused("database = 'app'\nshards = ['postgresql://u:hunter2@h/d']", 2, "a [[shards]] table");
    assert_refused(&format!("listen = '6432'\n{BASE}"), 1, "a host and a port");
}

#[test]
fn bad_urls_are_never_shown() {
    for (url, cause) in [
        ("postgresql://u:hunter2@h/d?sslmode=yes", "an `sslmode` other than"),
        ("postgresql://u:hunter2@h/d?sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("postgresql://u:hunter2@h/d?sslrootcert=missing.crt", "cannot read missing.crt"),
        ("postgresql://u:hunter2@h/d?sslcert=own.crt", "both `sslcert` and `sslkey`"),
        ("postgresql://u:hunter2@h1,h2/d?target_session_attrs=standby", "only the primary"),
        ("postgresql://u:a@hunter2@h/d", "%40"),
        ("postgresql://u:hunter2@h", "no database"),
        ("postgresql://h/d", "no user"),
        ("postgresql://u@/d", "no host"),
        ("host=h password=a hunter2=b", "malformed"),
    ] {
        assert_refused(&BASE.replace("postgresql://postgres:hunter2@db0/app", url), 4, cause);
    }
}

#[test]
fn a_url_can_name_several_hosts_and_a_password_can_have_a_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secret"), "\u{feff}from a file \r\n\r\n").unwrap();
    let url = "\"postgresql://u@a:1,b/app?sslmode=allow&options=-c%20jit%3Doff\"\npassword_file = 'secret'";
    let text = BASE.replace("\"postgresql://postgres:hunter2@db0/app\"", url);
    let url = Config::parse(&text, &folder.path().join("x.toml")).unwrap().shards.remove(0).url;
    assert_eq!(Vec::from_iter(url.addresses.iter().map(Address::to_string)), ["a:1", "b:5432"]);
    assert_eq!((url.tls.mode.name(), &*url.options, url.password.expose()), ("allow", "-c jit=off", "from a file "));
}
