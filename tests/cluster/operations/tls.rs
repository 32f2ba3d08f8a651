//! TLS to clients, as libpq judges it, and to shards, with the other options of their URLs.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::User;
use openssl::{base64, hash::MessageDigest, pkcs5, pkey::PKey, sign::Signer};

use super::{BALANCES, accounts};
use crate::support::{ADMIN, Options, PASSWORD, Server, Site, command, eventually, fresh_path, needs_pgweave};
use crate::support::{pgweave, postgres_bin, program, run, try_run};

/// A certificate and its key.
struct Identity(PathBuf, PathBuf);

/// With no issuer, it is an authority.
fn issue(name: &str, issuer: Option<&Identity>) -> Identity {
    issue_with("-newkey ec -pkeyopt ec_paramgen_curve:P-256", name, issuer)
}

fn issue_with(options: &str, name: &str, issuer: Option<&Identity>) -> Identity {
    let (new, mut openssl) = (Identity(fresh_path("certificate"), fresh_path("key")), command(Path::new("openssl")));
    openssl.args("req -x509 -nodes -days 2".split(' ')).args(options.split(' '));
    openssl.args(["-subj", &format!("/CN={name}"), "-out"]).arg(&new.0).arg("-keyout").arg(&new.1);
    if let Some(Identity(certificate, key)) = issuer {
        openssl.args(["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"]);
        openssl.arg("-CA").arg(certificate).arg("-CAkey").arg(key);
    }
    run(&mut openssl);
    new
}

/// Returns once the server shows that certificate.
fn show(server: &Server, Identity(certificate, key): &Identity, authority: &Identity) {
    server.write("server.crt", &fs::read(certificate).unwrap());
    server.write("server.key", &fs::read(key).unwrap());
    server.set("ssl", "on");
    let options = format!("sslmode=verify-ca sslrootcert={}", authority.0.display());
    let login = server.login(ADMIN, "postgres");
    eventually("the server has the certificate", || try_run(program("psql", &login, &options).arg("-Xc;")).is_ok());
}

/// The authority's list of revoked certificates.
fn revoke(authority: &Identity, revoked: Option<&Identity>) -> PathBuf {
    let (config, index, list) = (fresh_path("ca"), fresh_path("index"), fresh_path("crl"));
    fs::write(&index, "").unwrap();
    fs::write(&config, format!("[ca]\ndefault_ca = own\n[own]\ndatabase = {}\ndefault_md = sha256\n", index.display()))
        .unwrap();
    let ca = || {
        let mut ca = command(Path::new("openssl"));
        ca.args(["ca", "-config"]).arg(&config).arg("-cert").arg(&authority.0).arg("-keyfile").arg(&authority.1);
        ca
    };
    revoked.inspect(|revoked| drop(run(ca().arg("-revoke").arg(&revoked.0))));
    run(ca().args(["-gencrl", "-crldays", "2", "-out"]).arg(&list));
    list
}

/// One shard on a server of its own, and a home folder for both libpq and pgweave.
struct Rivals {
    site: Site,
    home: PathBuf,
}

impl Rivals {
    fn new() -> Rivals {
        let (site, home) = (Site::unstarted(Options { private: vec![0], ..Options::default() }), fresh_path("home"));
        fs::create_dir_all(home.join(".postgresql")).unwrap();
        Rivals { site, home }
    }

    /// Both get in with these options of a URL, or neither does.
    #[track_caller]
    fn expect(&self, gets_in: bool, options: &str) {
        let mut psql = command(&postgres_bin().join("psql"));
        let libpq = try_run(psql.env("HOME", &self.home).args(["-Xwc;", &format!("{}?{options}", self.site.url(0))]));
        // An older libpq cannot judge a newer option.
        if !libpq.as_ref().is_err_and(|error| error.contains("invalid URI query parameter")) {
            assert_eq!(libpq.is_ok(), gets_in, "libpq with {options}: {libpq:?}");
        }
        let (file, url) = (fresh_path("config"), self.site.url(0));
        fs::write(&file, self.site.config(&[0]).replace(&url, &format!("{url}?{options}"))).unwrap();
        let checked = try_run(pgweave().env("HOME", &self.home).args(["check", "--config"]).arg(file));
        assert_eq!(checked.is_ok(), gets_in, "pgweave with {options}: {checked:?}");
    }
}

#[test]
fn any_key_that_libpq_accepts_gives_tls_and_channel_binding() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options { private: vec![0], ..Options::default() });
    let (server, url) = (site.servers[0].clone(), site.url(0));
    server.admin("postgres").ok(&format!("ALTER ROLE {ADMIN} PASSWORD '{PASSWORD}'"));
    server.write("pg_hba.conf", b"host all all 127.0.0.1/32 scram-sha-256\n");
    let config = site.config(&[0]).replace(&url, &format!("{url}?password={PASSWORD}&channel_binding=require"));
    for options in
        ["-newkey rsa-pss -pkeyopt rsa_keygen_bits:2048 -sha384", "-newkey ec -pkeyopt ec_paramgen_curve:P-521"]
    {
        let identity = issue_with(options, "shard", None);
        show(&server, &identity, &identity);
        site.proxies[0].start(&config);
        assert_eq!(site.client().value("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"), "t", "{options}");
    }
}

#[test]
fn revocations_versions_and_client_certificates_count_as_in_libpq() {
    needs_pgweave!();
    let (rivals, authority) = (Rivals::new(), issue("ours", None));
    let (server, own, usual) =
        (&rivals.site.servers[0], issue("shard", Some(&authority)), rivals.home.join(".postgresql"));
    server.write("ca.crt", &fs::read(&authority.0).unwrap());
    server.set("ssl_ca_file", "ca.crt");
    server.set("ssl_max_protocol_version", "TLSv1.2");
    show(server, &own, &authority);
    let (clean, revoked) = (revoke(&authority, None), revoke(&authority, Some(&own)));

    rivals.expect(false, "sslmode=verify-ca");
    fs::copy(&authority.0, usual.join("root.crt")).unwrap();
    rivals.expect(true, &format!("sslmode=verify-full&sslsni=0&sslcrl={}", clean.display()));
    rivals.expect(false, &format!("sslmode=require&sslcrl={}", revoked.display()));
    rivals.expect(false, "sslmode=verify-full&host=elsewhere&hostaddr=127.0.0.1");
    rivals.expect(true, "sslmode=verify-full&host=shard&hostaddr=127.0.0.1");
    let folder = rivals.home.join("lists");
    fs::create_dir(&folder).unwrap();
    for (list, gets_in) in [(&clean, true), (&revoked, false)] {
        fs::copy(list, folder.join("list.crl")).unwrap();
        run(command(Path::new("openssl")).arg("rehash").arg(&folder));
        rivals.expect(gets_in, &format!("sslmode=verify-ca&sslcrldir={}", folder.display()));
        fs::copy(list, usual.join("root.crl")).unwrap();
        rivals.expect(gets_in, "sslmode=verify-ca");
    }
    fs::remove_file(usual.join("root.crl")).unwrap();
    rivals.expect(true, "sslmode=require&ssl_max_protocol_version=TLSv1.2");
    rivals.expect(false, "sslmode=require&ssl_min_protocol_version=TLSv1.3");
    rivals.expect(false, "sslmode=require&sslcertmode=require");
    rivals.expect(true, "sslmode=prefer&ssl_min_protocol_version=TLSv1.3");

    let hba =
        "hostnossl postgres postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 trust clientcert=verify-ca\n";
    server.write("pg_hba.conf", hba.as_bytes());
    server.set("ssl", "on");
    eventually("the server wants TLS", || server.login(ADMIN, &rivals.site.database).connect().is_err());
    let Identity(certificate, key) = issue("client", Some(&authority));
    rivals.expect(false, "sslmode=require");
    fs::copy(certificate, usual.join("postgresql.crt")).unwrap();
    let mut encrypt = command(Path::new("openssl"));
    run(encrypt
        .args(["pkey", "-aes128", "-passout", "pass:sesame", "-in"])
        .arg(key)
        .arg("-out")
        .arg(usual.join("postgresql.key")));
    rivals.expect(true, "sslpassword=sesame");
    rivals.expect(true, "sslpassword=sesame&sslcertmode=require");
    rivals.expect(false, "sslpassword=sesame&sslcertmode=disable");
    rivals.expect(false, "sslpassword=wrong");

    let is_17 = server.admin("postgres").number("SHOW server_version_num") >= 170_000;
    rivals.expect(is_17, "sslpassword=sesame&sslmode=require&sslnegotiation=direct");
}

#[test]
fn the_options_for_a_login_count_as_in_libpq() {
    needs_pgweave!();
    let rivals = Rivals::new();
    let server = &rivals.site.servers[0];
    rivals.expect(false, "channel_binding=require");
    rivals.expect(false, "require_auth=scram-sha-256");
    rivals
        .expect(true, "require_auth=none,scram-sha-256&gssencmode=prefer&load_balance_hosts=random&keepalives_count=3");
    let is_18 = server.admin("postgres").number("SHOW server_version_num") >= 180_000;
    rivals.expect(is_18, "min_protocol_version=3.2");
    rivals.expect(true, "max_protocol_version=latest&target_session_attrs=primary");

    server.admin("postgres").ok(&format!("ALTER ROLE {ADMIN} PASSWORD '{PASSWORD}'"));
    server.write("pg_hba.conf", b"host all all 127.0.0.1/32 scram-sha-256\n");
    server.set("ssl", "off");
    let mut stranger = server.login(ADMIN, "postgres");
    stranger.password = "wrong".into();
    eventually("the server wants a password", || stranger.connect().is_err());
    rivals.expect(false, "connect_timeout=9");
    fs::write(rivals.home.join(".pg_service.conf"), format!("[shard]\npassword={PASSWORD}\n")).unwrap();
    rivals.expect(true, "service=shard&require_auth=!password,!md5");
    rivals.expect(false, "service=shard&require_auth=md5");
    let passfile = rivals.home.join(".pgpass");
    fs::write(&passfile, format!("127.0.0.1:{}:*:{ADMIN}:{PASSWORD}\n", server.port)).unwrap();
    fs::set_permissions(&passfile, PermissionsExt::from_mode(0o600)).unwrap();
    rivals.expect(true, "connect_timeout=9");
    fs::remove_file(passfile).unwrap();

    let mut admin = server.admin("postgres");
    let stored = admin.value(&format!("SELECT rolpassword FROM pg_authid WHERE rolname = '{ADMIN}'"));
    let [client_key, server_key] = scram_keys(&stored);
    rivals.expect(true, &format!("scram_client_key={client_key}&scram_server_key={server_key}"));
    rivals.expect(false, &format!("scram_client_key={client_key}&scram_server_key={client_key}"));

    let folder = admin.value("SHOW data_directory");
    server.set("unix_socket_directories", &folder);
    server.write("pg_hba.conf", b"local all all trust\nhost all all 127.0.0.1/32 trust\n");
    server.crash();
    server.start();
    let account = User::from_uid(fs::metadata(&folder).unwrap().uid().into()).unwrap().unwrap().name;
    rivals.expect(true, &format!("host={folder}&requirepeer={account}&sslmode=verify-full"));
    rivals.expect(false, &format!("host={folder}&requirepeer=stranger"));
}

/// For a URL: the client's and the server's key of [`PASSWORD`], salted as in a role's stored password.
fn scram_keys(stored: &str) -> [String; 2] {
    let (parts, digest, mut salted) = (Vec::from_iter(stored.split(['$', ':'])), MessageDigest::sha256(), [0; 32]);
    let (iterations, salt) = (parts[1].parse().unwrap(), base64::decode_block(parts[2]).unwrap());
    pkcs5::pbkdf2_hmac(PASSWORD.as_bytes(), &salt, iterations, digest, &mut salted).unwrap();
    ["Client Key", "Server Key"].map(|label| {
        let key = Signer::new(digest, &PKey::hmac(&salted).unwrap()).unwrap().sign_oneshot_to_vec(label.as_bytes());
        base64::encode_block(&key.unwrap()).replace('=', "%3D")
    })
}

#[test]
fn connect_timeout_ends_the_wait_for_a_silent_server() {
    needs_pgweave!();
    let (mut site, silent) = (Site::unstarted(Options::default()), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("postgresql://nobody@{}/none?connect_timeout=1", silent.local_addr().unwrap());
    let config = site.config(&[0]).replace(&site.url(0), &url) + "[limits]\nshard_timeout = '10min'";
    assert!(site.proxies[0].try_start(&config).unwrap_err().contains("connect_timeout"));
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
    // The other shards get this table through pg_dump and psql.
    site.shard(0).ok("CREATE TABLE earlier (id int)");
    let options = format!("sslmode=verify-full&sslrootcert={ours}&max_protocol_version=latest&require_auth=!password");
    site.proxies[0].start(&with("127.0.0.1", &options));
    accounts(&site);
    let verify_ca = format!("sslmode=verify-ca&sslrootcert={ours}&max_protocol_version=latest");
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
