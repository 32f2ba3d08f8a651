//! TLS to clients, as libpq judges it, and to shards.

use std::fs;
use std::path::{Path, PathBuf};

use super::{BALANCES, accounts};
use crate::support::{Options, Site, command, eventually, fresh_path, needs_pgweave, program, run, try_run};

/// A certificate and its key.
struct Identity(PathBuf, PathBuf);

/// With no issuer, it is an authority.
fn issue(name: &str, issuer: Option<&Identity>) -> Identity {
    let (new, mut openssl) = (Identity(fresh_path("certificate"), fresh_path("key")), command(Path::new("openssl")));
    openssl.args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split(' '));
    openssl.args(["-subj", &format!("/CN={name}"), "-out"]).arg(&new.0).arg("-keyout").arg(&new.1);
    if let Some(Identity(certificate, key)) = issuer {
        openssl.args(["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"]);
        openssl.arg("-CA").arg(certificate).arg("-CAkey").arg(key);
    }
    run(&mut openssl);
    new
}

#[test]
fn clients_verify_the_proxy_and_a_reload_changes_its_certificate() {
    needs_pgweave!();
    let authorities = [issue("first", None), issue("second", None)];
    let section = |authority: usize| {
        let Identity(certificate, key) = issue("proxy", Some(&authorities[authority]));
        format!("[tls]\ncertificate = {certificate:?}\nkey = {key:?}\n")
    };
    let mut site = Site::with_toml(&section(0));
    let login = site.login();
    let ask = |authority: usize| {
        let roots = authorities[authority].0.display();
        let options = format!("sslmode=verify-full sslrootcert={roots} channel_binding=require");
        try_run(
            program("psql", &login, &options).args(["-XAtc", "SELECT length(repeat('x', 99999)), repeat('y', 99999)"]),
        )
    };
    assert_eq!(ask(0), Ok(format!("99999|{}\n", "y".repeat(99999))));
    assert!(ask(1).unwrap_err().contains("certificate verify failed"));
    let refusal = login.connect().err().unwrap();
    assert!(refusal.code() == "28000" && refusal.mentions("TLS"), "{refusal:?}");

    site.options.toml = section(1) + "required = false";
    let config = site.config(&[0, 1, 2, 3]);
    site.proxies[0].reload(&config).unwrap();
    assert!(ask(0).is_err() && ask(1).is_ok() && login.connect().is_ok());
}

#[test]
fn sslmode_means_what_it_does_in_libpq() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options { private: vec![1], ..Options::default() });
    let (authority, stranger, server) = (issue("ours", None), issue("theirs", None), site.servers[1].clone());
    let (url, config) = (site.url(1), site.config(&[0, 1, 2, 3]));
    let with =
        |host: &str, options: &str| config.replace(&url, &format!("{}?{options}", url.replace("127.0.0.1", host)));
    let fault = site.proxies[0].try_start(&with("127.0.0.1", "sslmode=require")).unwrap_err();
    assert!(fault.contains("no TLS"), "{fault}");

    let Identity(certificate, key) = issue("shard", Some(&authority));
    server.write("server.crt", &fs::read(certificate).unwrap());
    server.write("server.key", &fs::read(key).unwrap());
    server.write("pg_hba.conf", b"host postgres postgres 127.0.0.1/32 trust\nhostssl all postgres,keeper 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n");
    server.set("ssl", "on");
    eventually("the server wants TLS", || server.login("postgres", &site.database).connect().is_err());

    let (ours, theirs) = (authority.0.display(), stranger.0.display());
    for (host, options) in [
        ("127.0.0.1", "sslmode=disable".to_owned()),
        ("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={theirs}")),
        ("127.0.0.1", format!("sslmode=require&sslrootcert={theirs}")),
        ("localhost", format!("sslmode=verify-full&sslrootcert={ours}")),
    ] {
        assert!(site.proxies[0].try_start(&with(host, &options)).is_err_and(|fault| fault.contains("s1")), "{options}");
    }
    site.proxies[0].start(&with("127.0.0.1", &format!("sslmode=verify-full&sslrootcert={ours}")));
    accounts(&site);
    let verify_ca = format!("sslmode=verify-ca&sslrootcert={ours}");
    for options in ["sslmode=allow", "sslmode=prefer", "sslmode=require", &verify_ca] {
        site.proxies[0].start(&with("localhost", options));
        assert_eq!(site.client().value(BALANCES), "4|400|100", "{options}");
    }

    let mut sleeper = site.client();
    sleeper.start(&format!("SELECT pg_sleep(50) FROM accounts WHERE id = {}", crate::support::key_on(1)));
    let asleep = "SELECT FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE ssl AND wait_event = 'PgSleep'";
    eventually("it sleeps", || server.admin("postgres").lines(asleep).len() == 1);
    sleeper.cancel();
    assert_eq!(sleeper.answer().code(), Some("57014"));
}
