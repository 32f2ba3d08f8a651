use std::{fs, path::Path, time::Duration};

use super::url::Environment;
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
        ("postgresql://u:hunter2@h/d?sslmode=yes", "`sslmode` other than"),
        ("postgresql://u:hunter2@h/d?sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("postgresql://u:hunter2@h/d?sslmode=verify-ca&sslrootcert=missing.crt", "cannot read missing.crt"),
        ("postgresql://u:hunter2@h/d?sslmode=verify-full", "add sslrootcert"),
        ("postgresql://u:hunter2@h/d?sslnegotiation=direct", "needs sslmode=require"),
        ("postgresql://u:hunter2@h/d?ssl_max_protocol_version=TLSv1.1", "above its"),
        ("postgresql://u:hunter2@h/d?require_auth=md5,!password", "bad `require_auth`"),
        ("postgresql://u:hunter2@h/d?gssencmode=require", "no GSSAPI"),
        ("postgresql://u:hunter2@h/d?connect_timeout=soon", "no integer"),
        ("postgresql://u:hunter2@h/d?service=none", "no service file defines"),
        ("postgresql://u:hunter2@h1,h2/d?target_session_attrs=standby", "only the primary"),
        ("postgresql://u@h1,h2/d?port=1,2,3", "as many ports"),
        ("postgresql://u:a@hunter2@h/d", "%40"),
        ("postgresql://u:hunter2/a@h/d", "%2F"),
        ("postgresql://u@h/d?password=a&hunter2=b", "does not know"),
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

fn url_in(environment: &Environment, url: &str) -> Url {
    let text = BASE.replace("\"postgresql://postgres:hunter2@db0/app\"", &format!("'''{url} '''"));
    Config::parse_in(environment, &text, Path::new("x.toml")).unwrap().shards.remove(0).url
}

#[test]
fn both_forms_of_a_connection_string_mean_the_same() {
    let url = |text| url_in(&Environment::default(), text);
    let pairs = url(r"host=::1,/run/pg port = 7, user=a@b password='it\'s a\\b' dbname=d\ e sslmode=require");
    assert_eq!(pairs, url("postgres://a%40b:it's%20a%5Cb@[::1]:7,%2Frun%2Fpg/d%20e?ssl=true"));
    assert_eq!(
        pairs,
        url("postgresql://x@y/z?host=::1,/run/pg&port=7,&user=a@b&password=it's a\\b&dbname=d e&requiressl=1")
    );
    assert_eq!(Vec::from_iter(pairs.addresses.iter().map(Address::to_string)), ["::1:7", "/run/pg:5432"]);
    assert_eq!((&*pairs.user, pairs.password.expose(), &*pairs.database), ("a@b", r"it's a\b", "d e"));
    assert_eq!(url("postgresql://u@h").database, "u");
}

#[test]
fn a_url_comes_before_its_service_which_comes_before_the_environment() {
    let home = tempfile::tempdir().unwrap();
    let services = "[other]\nport=1\n\n[main]\n# A comment\nhost=listed\nuser=listed\n[last]\nport=2\n";
    fs::write(home.path().join(".pg_service.conf"), services).unwrap();
    let variables = [("PGHOST", "set"), ("PGPORT", "3"), ("PGSSLMODE", "require")];
    let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
    let url = url_in(&Environment { variables, home: Some(home.path().into()) }, "service=main user=given");
    assert_eq!((&*url.user, &*url.addresses[0].to_string(), url.tls.mode.name()), ("given", "listed:3", "require"));
}

#[test]
fn a_password_file_serves_if_only_its_owner_can_read_it() {
    use std::os::unix::fs::PermissionsExt;
    let home = tempfile::tempdir().unwrap();
    let (file, environment) =
        (home.path().join(".pgpass"), Environment { home: Some(home.path().into()), ..Default::default() });
    fs::write(&file, "# *:*:*:*:no\na:*:d:other:no\n\\*:*:*:*:no\na:5432:*:u:one\\:\\\\:rest\n*:*:*:u:two\n").unwrap();
    let passwords = |text, mode| {
        fs::set_permissions(&file, PermissionsExt::from_mode(mode)).unwrap();
        let url = url_in(&environment, text);
        Vec::from_iter(url.addresses.iter().map(|address| url.password_at(address).expose().to_owned()))
    };
    assert_eq!(passwords("postgresql://u@a,b/d", 0o600), ["one:\\", "two"]);
    assert_eq!(passwords("postgresql://u:own@a/d", 0o600), ["own"]);
    assert_eq!(passwords("postgresql://u@a/d", 0o640), [""]);
}
